"""Tables of links, nodes and demands: CSV, TSV, xlsx and DataFrames.

`delimited`, `workbook` and `data_frame` each locate the header and return the cells as a `Sheet`.
`normalization` converts that to a `RawTable`, as a `record_list` or a `traffic_matrix`.
In a record list, `column_mapping` assigns columns to fields by their `titles`, and
`unused_columns` rejects what that leaves ambiguous.
"""

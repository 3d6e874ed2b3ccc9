"""`report`: one self-contained HTML page on a study, with its findings first."""

"""The table readers, on the layouts and number formats that spreadsheets produce."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from netstrata import load
from netstrata.common.errors import InputError
from netstrata.io.limits import LIMITS
from netstrata.network.study import WFQ

TABLES = Path(__file__).parents[3] / "examples" / "tables"
LINKS = "source,target,capacity,delay\nZürich,NA,1500 Mb/s,1.5 ms\nNA,001,2.5 Gb/s,2 ms\n"
DEMANDS = "source,target,rate\nZürich,001,12.5 Mb/s\n001,NA,8 Mb/s\n"


@pytest.fixture
def load_tables(tmp_path):
    def write_and_load(links=LINKS, demands=DEMANDS, **options):
        for name, text in (("links.csv", links), ("demands.csv", demands)):
            (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return load(tmp_path / "links.csv", demands=tmp_path / "demands.csv", **options)

    return write_and_load


def get_rates(study):
    names = study.nodes.name
    demands = study.demands
    records = zip(demands.source, demands.target, demands.rate, strict=True)
    return {(names[source], names[target]): rate for source, target, rate in records}


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "links",
    [
        LINKS,
        LINKS.rstrip(),
        "\ufeff" + LINKS.replace("\n", "\r\n"),
        LINKS.replace(",", "\t"),
        LINKS.replace(",", " , "),
        LINKS.replace("\n", ",\n,,,,\n  \n"),
        LINKS.replace("ü", "u\u0308"),
        'Our links, as of May, 2025, by me, final\n"two\nlines"\n\n' + LINKS,
        "FROM;To;Bandwidth [Mb/s];Latency (MS)\nZürich;NA;1 500;1,5\nNA;001;2.500,0;2\n",
        "src;dst;speed (Gbps);delay (ms)\nZürich;NA;1,500;1,5\nNA;001;2,5;2\n",
        'src,dst,bw_kbps,delay in us\nZürich,NA,"1,500,000",1500\nNA,001,2.5e6,"2,000.0"\n',
        "Node A,Node B,capacity,delay\n,,MB/s,(ms)\nZürich,NA,187.5,1.5\nNA,001,2.5 Gb/s,2\n",
        ",delay,owner,capacity,to,from\n0,.0015,x,1.5e9,NA,Zürich\n1,.002,y,2.5G,001,NA\n",
    ],
)
def test_link_table_variants(load_tables, links):
    study = load_tables(links)
    assert study.nodes.name == ("Zürich", "NA", "001")
    assert study.links.capacity.tolist() == [1.5e9, 1.5e9, 2.5e9, 2.5e9]
    assert study.links.delay == pytest.approx([1.5e-3, 1.5e-3, 2e-3, 2e-3])


@pytest.mark.parametrize(
    "demands",
    [
        DEMANDS,
        "Origin;Destination;Traffic (Mb/s)\nZürich;001;12,5\n001;NA;8\n",
        "Mb/s,Zürich,NA,001\nZürich,-,,12.5\nNA,,-,0\n001,,8,-\n",
        "Busy hour\n\nfrom/to (kb/s);001;NA;Zürich\nZürich;12500;;\n001;;8000;\nNA;;;\n",
        "to\\from,Zürich,NA,001\nZürich,,,\nNA,,,1 MB/s\n001,12.5 Mb/s,,\n",
        ",Zürich,NA,001,Remarks\nZürich,,,12.5e6,checked\nNA,,,\n001,,8e6,\n",
    ],
)
def test_demand_table_variants(load_tables, demands):
    assert get_rates(load_tables(demands=demands)) == {
        ("Zürich", "001"): 12.5e6,
        ("001", "NA"): 8e6,
    }


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("", "the file is empty"),
        ("source,target,capacity\n", "there are no links"),
        ("Zürich,NA,1\nNA,001,1\n", "no header row names the columns of links"),
        (LINKS.replace("capacity", "capcity"), '`column="capacity=capcity"`'),
        (LINKS.replace("source", "sorce"), '`column="source=sorce"`'),
        (LINKS.replace("source", "left"), "no column gives 'source'"),
        (LINKS.replace("delay", "capacity"), "both give 'capacity'"),
        (LINKS.replace("delay", "delay (weeks)"), "unknown unit, 'weeks'"),
        (LINKS.replace("capacity", "CAPACITY (MB/S)"), "ambiguous unit 'MB/S'"),
        ("Title\n\n" + LINKS.replace("2.5 Gb/s", "0"), "row 5 (NA -> 001): capacity '0' is too"),
        (LINKS.replace("2.5 Gb/s", "NaN"), "row 3 (NA -> 001): 'capacity' is missing"),
        (LINKS.replace("2.5 Gb/s", ""), "row 3 (NA -> 001): 'capacity' is missing"),
        (LINKS.replace("1500", "1,500"), "row 2 has 5 cells, and the header 4"),
        (LINKS.replace("1500", '"1,500"'), "row 2 (Zürich -> NA): capacity '1,500 Mb/s' is ambig"),
        ("from;to;capacity (Mb/s)\nA;B;1,500\n", "its comma can mark thousands or decimals"),
        ("from;to;capacity (Mb/s)\nA;B;1.500\n", "Write 1500 or 1.5000"),
        ("from;to;bw;delay\nA;B;1.500;0,5\n", "its point can mark"),
        (LINKS.replace("NA,001", '"NA,001'), "a quote is never closed"),
        (LINKS.replace("NA,001", "Na,001"), "row 3 (Na -> 001): 'Na' is nearly the same name as"),
        ("from,to,delay (ms)\n,,us\nA,B,1\n", "another unit below its title, 'us'"),
        (LINKS[:-4], "row 3 ends before its unit"),
        (LINKS[:-12], "row 3 ends before its last cell"),
    ],
)
def test_invalid_links_are_rejected(load_tables, links, message):
    with pytest.raises(InputError, match=r"links\.csv: ") as error:
        load_tables(links)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("demands", "message"),
    [
        (DEMANDS.replace("Zürich", "Zurich"), "row 2 (Zurich -> 001): unknown node 'Zurich'. Did"),
        ("from,to,rate,path\nZürich,001,1M,Zürich > 001\n", "needs a link from 'Zürich' to '001'"),
        ("from,to,rate\n", "there are no demands"),
        ("Mb/s,NA,001\nNA,,1\n", "'001' has a column and no row"),
        ("Mb/s,NA,001\nNA,,1\n001,,\nTotal,,1\n", "'Total' has a row and no column"),
        ("Mb/s,na,001\nNA,,1\n001,,\n", "a column is named 'na' and a row 'NA'"),
        ("Mb/s,NA,001\nNA,,1\nNA,,2\n001,,\n", "2 rows are named 'NA'"),
        ("Mbs,NA,001\nNA,,1\n001,,\n", "row 2 (NA -> 001): rate '1' has an unknown unit, 'mbs'"),
    ],
)
def test_invalid_demands_are_rejected(load_tables, demands, message):
    with pytest.raises(InputError, match=r"demands\.csv: ") as error:
        load_tables(demands=demands)
    assert message in str(error.value)


def test_unused_columns_and_unitless_values_are_reported(load_tables):
    notes = " ".join(load_tables("from,to,bw,owner\nZürich,NA,1e8,me\nNA,001,1G,you\n").assumptions)
    assert "are not used: 'owner'" in notes
    assert "no unit for 1 capacity value" in notes


def test_a_row_for_each_direction_makes_links_one_way(load_tables):
    study = load_tables("from,to,bw\nZürich,NA,1G\nNA,Zürich,2G\nNA,001,3G\n001,NA,4G\n")
    assert study.links.capacity.tolist() == [1e9, 2e9, 3e9, 4e9]


def test_queues_and_paths_in_cells(load_tables):
    study = load_tables(
        "from,to,bw,Buffer (kB),scheduler,weights\n"
        "Zürich,NA,1G,64,WFQ,3:1\nNA,001,1G,9 packets,,\n",
        "from,to,rate,route\nZürich,001,1M,Zürich > NA > 001\n001,NA,1M,\n",
    )
    assert study.links.buffers.max_bytes[::2].tolist() == [64e3, np.inf]
    assert study.links.buffers.max_messages[::2].tolist() == [np.inf, 9]
    assert (study.links.discipline[0], study.links.queue_weights[0, 0]) == (WFQ, 3)
    assert study.demands.paths == {0: (0, 2)}


def test_files_frames_workbooks_and_a_study_file_agree(tmp_path):
    files = {name: TABLES / f"{name}.csv" for name in ("links", "nodes", "demands")}
    frames = {name: pd.read_csv(path) for name, path in files.items()}
    with pd.ExcelWriter(tmp_path / "all.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Draft"]}).to_excel(workbook, sheet_name="Notes")
        for name, frame in frames.items():
            frame.to_excel(workbook, sheet_name=name.title(), index=False, startrow=2, startcol=1)
    matrix = pd.read_csv(TABLES / "matrix.csv", index_col=0)
    studies = [
        load(files["links"], nodes=files["nodes"], demands=TABLES / "matrix.csv"),
        load(frames["links"], nodes=frames["nodes"].set_index("Name"), demands=frames["demands"]),
        load(frames["links"].convert_dtypes(), nodes=frames["nodes"], demands=matrix),
        load(frames, demands=matrix.rename_axis(None) * 1e6),
        load(files["links"], nodes=tmp_path / "all.xlsx", demands=tmp_path / "all.xlsx"),
        load(tmp_path / "all.xlsx"),
        load(TABLES / "study.toml"),
    ]
    for study in studies:
        assert (study.nodes.name[2], study.nodes.lat[2]) == ("Trondheim", 63.43)
        assert study.links.capacity.sum() == 2 * 26e9
        assert get_rates(study) == get_rates(studies[0])
        assert get_rates(study)["Oslo", "Tromsø"] == 480.5e6


def test_nodes_option_is_rejected_if_the_source_lists_nodes():
    with pytest.raises(InputError, match="lists its own nodes"):
        load(TABLES / "study.toml", nodes=TABLES / "nodes.csv")


@pytest.mark.parametrize("cell", ["#N/A", "=1+1", "soon"])
def test_error_cells_and_uncached_formulas_are_rejected(tmp_path, cell):
    path = write_workbook(tmp_path / "net.xlsx", Sheet1=[["from", "to", "delay"], [], [1, 2, cell]])
    with pytest.raises(InputError, match=r"sheet 'Sheet1': row 3 \(1 -> 2\): delay"):
        load(path, demands="uniform")


def test_formula_reads_as_its_cached_result(tmp_path):
    uncached = write_workbook(
        tmp_path / "a.xlsx", Links=[["from", "to", "bw"], ["A", "B", "=2*3e6"]]
    )
    with zipfile.ZipFile(uncached) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<f>2*3e6</f>", b"<f>2*3e6</f><v>6e6</v>"))
    assert load(tmp_path / "b.xlsx", demands="uniform").links.capacity.tolist() == [6e6, 6e6]


def test_invalid_workbooks_are_rejected(tmp_path, monkeypatch):
    rows = [["from", "to"], ["A", "B"]]
    path = write_workbook(tmp_path / "net.xlsx", May=rows, June=rows)
    with pytest.raises(InputError, match="'May' and 'June' could each hold the links"):
        load(path)
    monkeypatch.setitem(LIMITS, "bytes", path.stat().st_size)
    with pytest.raises(InputError, match=r"unpacked: .* over the limit"):
        load(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="not a readable xlsx workbook"):
        load(path)


@pytest.mark.parametrize("limit_name", ["bytes", "cells", "nodes", "links", "demands"])
def test_limits(load_tables, monkeypatch, limit_name):
    monkeypatch.setitem(LIMITS, limit_name, 1)
    with pytest.raises(InputError, match=f"{limit_name} are over the limit of 1"):
        load_tables()


def test_demand_limit_is_checked_before_generation():
    chain = pd.DataFrame({"from": range(20_000), "to": range(1, 20_001)})
    with pytest.raises(InputError, match="400,020,000 demands are over the limit"):
        load(chain, demands="gravity")


def test_the_shared_list_and_matrix_agree(shared):
    directory = shared / "inputs" / "tables"
    listed, matrix = (
        get_rates(load(directory / "links.csv", demands=directory / name))
        for name in ("demands.csv", "matrix.csv")
    )
    assert listed == matrix
    assert listed["Basel", "NA"] == 250e6

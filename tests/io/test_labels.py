"""Tables of labels, in and out."""

from pathlib import Path

import anndata as ad
import pandas as pd
import pytest

from runs import write_text
from synthetic import blobs, predicted
from uqt.exceptions import InputWarning
from uqt.io import write_labels
from uqt.io._read_labels import add_labels

X, Y = "AAAACCCCGGGGTTTT", "ACGTACGTACGTACGT"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_of(*samples):
    obs = pd.DataFrame([(sample, f"{code}-1") for sample in samples for code in (X, Y)], columns=["sample", "barcode"])
    names = obs["barcode"] + "_" + obs["sample"] if len(samples) > 1 else obs["barcode"]
    return ad.AnnData(obs=obs.set_axis(names.to_numpy()))


def labels(adata, *lines, columns=None):
    if lines:
        write_text("labels.csv", *lines)
    (name,) = add_labels(adata, Path("labels.csv"), columns, "utf-8", strict=False)
    return list(adata.obs[name].fillna("?"))


@pytest.mark.parametrize(
    "lines",
    [
        ["Barcode,My types", f"{Y}-1,T", f"{X}-1,B"],
        ["Label,notes,NAME", f"B,,{X}-1", f"T,odd,{Y}-1"],
        ["#Selection name: 1", "#Area: 2", "Cell ID,Cluster,Transcripts", f"{X}-1,B,10", f"{Y}-1,T,20"],
        ["cell_id,group,color", f"{X}-1,B,#ff0000", f"{Y}-1,T,#00ff00"],
        ['"","orig.ident","nCount_RNA","Cell_Type"', f'"{X}","SeuratProject",1,"B"', f'"{Y}","SeuratProject",2,"T"'],
        ["name\tx", f"{X}.1\tB", f"{Y}.1\tT"],
    ],
    ids=["Loupe", "any order", "Xenium's selection", "Xenium's groups", "Seurat", "R's names"],
)
def test_exports_of_one_sample(lines):
    assert labels(run_of("a"), *lines) == ["B", "T"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("SAMPLE,Label,Barcode", "{sample},{label},{code}-1"),
        (",label", "{sample}_{code}-1,{label}"),
        (",orig.ident,label", "{sample}_{code}-1,{sample},{label}"),
        (",orig.ident,label", "{code}-1_{number},{sample},{label}"),
    ],
)
def test_samples_with_the_same_barcodes(header, row):
    cells = [("b", 2, X, "NK"), ("b", 2, Y, "NA"), ("a", 1, X, "B"), ("a", 1, Y, "T")]
    rows = [row.format(sample=sample, number=number, code=code, label=label) for sample, number, code, label in cells]
    assert labels(run_of("a", "b"), header, *rows) == ["B", "T", "NK", "?"]


def test_another_samples_row_labels_no_cell():
    with pytest.warns(InputWarning, match="cells that the query lacks"):
        assert labels(run_of("a"), "sample,barcode,label", f"a,{X}-1,B", f"b,{Y}-1,T") == ["B", "?"]


def test_cosmxs_fields_and_numbers():
    adata = ad.AnnData(obs=pd.DataFrame({"sample": ["s_fov1", "s_fov2"], "barcode": "1"}, ["1_1", "2_1"]))
    assert labels(adata, "cell_ID,fov,kind", "1,2,T", "1,1,B") == ["B", "T"]


@pytest.mark.parametrize(
    ("samples", "lines", "message"),
    [
        ("ab", ["Barcode,label", f"{X}-1,B"], "columns barcode and sample, with the names 'a', 'b'"),
        ("a", [f"{X}-1,B", f"{Y}-1,T"], "has no header"),
        ("a", ["Barcode,label", f"{X}-1,B", f"{X}-1,T"], "two labels"),
        ("a", ["Barcode,coarse,fine", f"{X}-1,B,B1"], "with --labels"),
    ],
)
def test_unclear_tables_are_refused(samples, lines, message):
    with pytest.raises(ValueError, match=message):
        labels(run_of(*samples), *lines)


@pytest.fixture
def query(model):
    query = predicted(blobs(90, seed=1), model)
    query.obs["mine"] = ["=1+1", 'B, "naive"', "-"] * 30
    return query


@pytest.mark.parametrize("viewer", ["loupe", "xenium"])
def test_text_stays_text_and_comes_back(query, viewer):
    query.obs["sample"] = "a"
    write_labels(query, "labels.csv", viewer, column="mine")
    assert list(pd.read_csv("labels.csv").iloc[:3, 1]) == ["'=1+1", 'B, "naive"', "'-"]
    assert labels(blobs(90, seed=1)) == list(query.obs["mine"])


def test_any_samples_name_gives_a_file_of_its_own(query):
    query.obs["sample"] = ["../a", "..:A", "細" * 200] * 30
    files = write_labels(query, "labels.csv", "loupe")
    assert sorted(files) == sorted(Path().iterdir())
    assert len({file.name.lower() for file in files}) == 3


def test_no_file_is_replaced_unless_all_are(query):
    query.obs["sample"] = ["a", "b"] * 45
    Path("labels_a.csv").write_text("earlier")
    Path("labels_b.csv").mkdir()
    with pytest.raises(IsADirectoryError):
        write_labels(query, "labels.csv", "loupe")
    assert Path("labels_a.csv").read_text() == "earlier"


def numbered(n):
    return ad.AnnData(obs=pd.DataFrame(index=list(map(str, range(n)))))


def test_row_numbers_are_not_taken_for_cells_that_are_numbered(caplog):
    assert labels(numbered(3), ",cell,cell_type", "0,2,T", "1,1,NK", "2,0,B") == ["B", "NK", "T"]
    assert "by its column 'cell'" in caplog.text


def test_two_columns_that_could_name_the_cells_are_refused_until_one_is_named():
    with pytest.raises(ValueError, match=r"'rank', 'number' could each hold the ids.*--cell-key"):
        labels(numbered(3), "rank,number,label", "0,2,T", "1,1,NK", "2,0,B")
    adata = numbered(3)
    add_labels(adata, Path("labels.csv"), None, "utf-8", strict=True, cell_key="number")
    assert list(adata.obs["label"]) == ["B", "NK", "T"]


def test_two_columns_that_could_hold_the_labels_are_refused_until_one_is_named():
    with pytest.raises(ValueError, match=r"could be 'cluster', 'cell_type'. Name them with --labels"):
        labels(run_of("a"), "barcode,depth,cluster,cell_type", f"{X}-1,10,c1,B", f"{Y}-1,20,c2,T")
    assert labels(run_of("a"), columns=["cell_type"]) == ["B", "T"]

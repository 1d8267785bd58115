"""Long tables, test results, GEO's layouts, and sample ids as other tools spell them."""

from contextlib import nullcontext
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from uqt.io import read_bulk

WIDE = {"a": {"TP53": 1, "EGFR": 2, "KRAS": 3}, "b": {"TP53": 4, "EGFR": 5, "KRAS": 6}}
LONG = pd.DataFrame(WIDE).rename_axis("gene").reset_index().melt("gene", var_name="who", value_name="count")
SERIES = (
    '!Series_title\t"A study"\n'
    + '!Series_summary\t"Long, and in many lines"\n' * 150
    + '!Sample_title\t"first"\t"second"\n!Sample_geo_accession\t"GSM11"\t"GSM12"\n'
    + '!Sample_characteristics_ch1\t"tissue: colon"\t"age: 50"\n!Sample_characteristics_ch1\t""\t"tissue: liver"\n'
    + '!series_matrix_table_begin\n"ID_REF"\t"GSM11"\t"GSM12"\n{}!series_matrix_table_end\n'
)


@pytest.mark.parametrize("order", list(map(list, permutations(LONG))))
@pytest.mark.parametrize("index", [False, True])
def test_long_tables(order, index, write):
    adata = read_bulk(write(LONG[order].to_csv(index=index), "long.csv"))
    assert adata.to_df().to_dict("index") == WIDE


def test_a_table_saved_without_its_names_is_refused(write):
    table = pd.DataFrame(WIDE) + 0.25
    with pytest.raises(ValueError, match="no names: its first column, 'a', holds values"):
        read_bulk(write(table.to_csv(index=False), "table.csv"))
    assert read_bulk(write(table.to_csv(), "table.csv")).shape == (2, 3)


def test_a_long_table_keeps_what_describes_its_samples(write):
    table = LONG.rename(columns={"who": "sample"}).assign(TPM=0.5, tissue=np.repeat(["colon", "liver"], 3))
    adata = read_bulk(write(table.to_csv(index=False)), value="count")
    assert adata.obs["tissue"].to_dict() == {"a": "colon", "b": "liver"}
    assert adata.X.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_gene_with_several_transcripts_is_no_long_table(write):
    rows = "".join(f"{gene},t{i},{i}\n" for i, gene in enumerate(["TP53", "EGFR", "KRAS"] * 2))
    assert read_bulk(write("gene,isoform,count\n" + rows)).X.tolist() == [[3, 5, 7]]


@pytest.mark.parametrize(
    "columns", ["baseMean,log2FoldChange,stat,padj", "logFC,logCPM,PValue,FDR", "logFC,AveExpr,t,adj.P.Val"]
)
def test_test_results_are_no_samples(columns, write):
    with pytest.raises(ValueError, match="test results, not samples"):
        read_bulk(write(f"gene,{columns}\nTP53,1,2,0.3,0.4\nEGFR,1,2,0.3,0.4\n"))
    beside = read_bulk(write(f"gene,{columns},s1,s2\nTP53,1,2,0.3,0.4,7,8\nEGFR,1,2,0.3,0.4,9,10\n"))
    assert beside.X.tolist() == [[7, 9], [8, 10]]


def test_a_series_matrix_gives_values_or_describes_the_supplementary_files(write, tmp_path):
    adata = read_bulk(write(SERIES.format('"TP53"\t1.5\t2\n"EGFR"\t3\t4\n')))
    assert adata.X.tolist() == [[1.5, 3], [2, 4]]
    assert adata.obs["tissue"].to_dict() == {"GSM11": "colon", "GSM12": "liver"}
    with pytest.raises(ValueError, match="as `metadata=`"):
        read_bulk(series := write(SERIES.format("")))
    files = [write(f"gene\t{name}\nTP53\t1\n", f"geo/GSM{i}_{name}.txt") for i, name in [(12, "P2"), (11, "P1")]]
    obs = read_bulk(files, metadata=series).obs
    assert obs[["tissue", "file"]].to_numpy().tolist() == [["liver", str(files[0])], ["colon", str(files[1])]]


@pytest.mark.parametrize(
    ("samples", "ids"),
    [
        (["X1.a", "X2.b"], ["1-a", "2 b"]),
        (["TCGA.AA.0001.01A.02R", "TCGA.AA.0002.01A.02R"], ["TCGA-AA-0001", "TCGA-AA-0002"]),
        (["TCGA-AA-0001-01", "TCGA-AA-0001-11"], ["TCGA-AA-0001-01A-02R", "TCGA-AA-0001-11A-01R"]),
    ],
)
def test_a_guessed_join_is_logged(samples, ids, write, caplog):
    sheet = pd.DataFrame({"sample": ids[::-1], "kind": ["second", "first"]})
    adata = read_bulk(write(f"gene,{','.join(samples)}\nTP53,1,2\n"), metadata=sheet)
    assert adata.obs["kind"].to_dict() == dict(zip(samples, ["first", "second"], strict=True))
    assert f"taking {ids[0]!r} for {samples[0]!r}" in caplog.text


@pytest.mark.parametrize(
    ("samples", "ids", "message"),
    [
        ("TCGA-AA-0001-01,TCGA-AA-0001-11", ["TCGA-AA-0001", "TCGA-AA-0002"], "all fit one row"),
        ("a.1,b.2", ["a-1", "a 1"], "differing rows"),
    ],
)
def test_an_ambiguous_join_is_refused(samples, ids, message, write):
    with (
        pytest.warns(UserWarning, match="sample sheet") if "differing" in message else nullcontext(),
        pytest.raises(ValueError, match=message),
    ):
        read_bulk(write(f"gene,{samples}\nTP53,1,2\n"), metadata=pd.DataFrame({"sample": ids, "kind": ["x", "y"]}))


@pytest.mark.parametrize("name", ["cells.loom", "cells.h5mu", "cells.rds", "cells.RData.gz"])
def test_containers_are_named(name, write):
    with pytest.raises(ValueError, match=r"is an? (loom file|MuData|R object).*h5ad"):
        read_bulk(write("binary", name))


def test_files_in_real_layouts(real_data):
    def read(name, sheet=None):
        return read_bulk(real_data / "faults" / name, metadata=sheet and real_data / "faults" / sheet)

    assert read("long.csv").shape == (2, 3)
    assert list(read("probes.gct").var["gene_symbol"]) == ["ALB", "APOA1", "KRT20"]
    assert list(read("probes.gct").obs["condition"]) == ["tumour", "normal"]
    assert read("genes.fpkm_tracking").X.sum(1).tolist() == [150.75]
    assert list(read("genes.fpkm_tracking").var["gene_symbol"]) == ["ALB", "APOA1", "KRT20"]
    assert list(read("series_matrix.txt").obs["tissue"]) == ["colon", "liver"]
    for pair in [("dotted.csv", "dotted_sheet.csv"), ("dotted.csv", "patient_sheet.csv"), ("geo", "geo_sheet.csv")]:
        assert list(read(*pair).obs["cancer_type"]) == ["COAD", "LIHC"]

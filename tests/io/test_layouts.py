"""Long tables, test results, GEO's layouts, and sample ids as other tools spell them."""

from contextlib import nullcontext
from itertools import permutations, product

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


def long_table(header, row):
    """`WIDE` in rows like `row`, where a sample has the name `s` and the number `n`."""
    cells = [{"s": s, "n": n, "g": g, "v": v} for n, s in enumerate(WIDE, 1) for g, v in WIDE[s].items()]
    return "\n".join([header, *(row.format(**cell) for cell in cells), ""])


@pytest.mark.parametrize(
    ("header", "row", "value", "samples"),
    [
        (".feature,.sample,counts,counts_scaled,condition", "{g},{s},{v},{v}.5,x", "counts", "ab"),
        ("gene,subject,count", "{g},{n},{v}", "count", "12"),
        ("gene,hours,signal", "{g},{n}.5,{v}", "signal", ["1.5", "2.5"]),
        ("sample,gene,count,RIN", "{s},{g},{v},{n}.5", "count", "ab"),
        (
            "donor,icgc_sample_id,gene_id,normalized_read_count,raw_read_count",
            "D{n},{s},{g},0.{v},{v}",
            "raw_read_count",
            "ab",
        ),
        ("Gene,Gene name,Tissue,TPM,pTPM,nTPM", "{g},{g},{s},{v}.5,{v}.7,{v}", "nTPM", "ab"),
    ],
)
def test_a_long_table_with_several_numbers_needs_value(header, row, value, samples, write):
    path = write(long_table(header, row))
    with pytest.raises(ValueError, match=f"(?=.*`value=`).*'{value}'"):
        read_bulk(path)
    assert read_bulk(path, value=value).to_df().to_dict("index") == dict(zip(samples, WIDE.values(), strict=True))


@pytest.mark.parametrize(
    ("header", "row", "samples"),
    [
        ("patient,biopsy,gene,count", "P1,{s},{g},{v}", "ab"),
        ("patient_id,sample_id,gene,count", "P{n},{s},{g},{v}", "ab"),
        ("sample,Name,Length,TPM,NumReads", "{s},{g},100,0.5,{v}", "ab"),
        ("Name,Length,TPM,NumReads,subject", "{g},100,0.5,{v},{n}", "12"),
        ("tracking_id,condition,replicate,raw_frags,FPKM,status", "{g},q,{n},9,{v},OK", "12"),
    ],
)
def test_a_long_table_s_samples_tell_a_gene_s_rows_apart(header, row, samples, write):
    adata = read_bulk(write(long_table(header, row)))
    assert adata.to_df().to_dict("index") == dict(zip(samples, WIDE.values(), strict=True))


def test_several_columns_may_name_a_sample(write):
    samples = list(product(["P1", "P2"], ["pre", "post"], "12"))
    rows = "".join(f"{','.join(key)},{gene},{i}\n" for i, key in enumerate(samples) for gene in WIDE["a"])
    adata = read_bulk(write("patient,visit,replicate,gene,count\n" + rows))
    assert adata.to_df()["TP53"].to_dict() == {"_".join(key): i for i, key in enumerate(samples)}


@pytest.mark.parametrize(
    ("header", "row"),
    [("gene,x,y", "{g},{v},7"), ("gene,probe,x,y", "{g},{s},{v},7"), ("gene,id,x,y", "{g},p{v},{v},7")],
)
def test_a_matrix_may_repeat_every_gene(header, row, write):
    assert read_bulk(write(long_table(header, row))).X.tolist() == [[5, 7, 9], [14, 14, 14]]


def test_a_matrix_that_looks_long_is_read_without_that_column(write):
    with pytest.raises(ValueError, match="If the columns are samples, delete 'plate'"):
        read_bulk(write(long_table("gene,plate,x,y", "{g},{s},{v},7")))
    assert read_bulk(write(long_table("gene,x,y", "{g},{v},7"))).shape == (2, 3)


@pytest.mark.parametrize("columns", ["A_count,B_count,A_FPKM,B_FPKM", "count.A,count.B,FPKM.A,FPKM.B"])
def test_several_quantities_of_each_sample_need_value(columns, write):
    path = write(f"gene,{columns}\nTP53,1,2,0.5,0.25\n")
    with pytest.raises(ValueError, match=r"'count', 'FPKM'.*`value=`"):
        read_bulk(path)
    assert read_bulk(path, value="fpkm").to_df()["TP53"].to_dict() == {"A": 0.5, "B": 0.25}


@pytest.mark.parametrize(
    "head",
    ["#1.2\n2\t2\nName\tDescription", "#1.3\n2\t2\t1\t0\nid\tpr_gene_symbol", "^DATASET = GDS1\nID_REF\tIDENTIFIER"],
)
def test_symbols_beside_probes_are_kept(head, write):
    adata = read_bulk(write(f"{head}\ta\tb\n100_at\tALB\t1\t2\n200_at\tRFC2\t3\t4\n"))
    assert adata.var["gene_symbol"].to_dict() == {"100_at": "ALB", "200_at": "RFC2"}


def test_depmap(write):
    adata = read_bulk(write(",ALB (213),RFC2 (5982)\nACH-000001,1,2\nACH-000002,3,4\n"))
    assert adata.to_df()["ALB"].to_dict() == {"ACH-000001": 1, "ACH-000002": 3}
    assert adata.var["entrez_id"].to_dict() == {"ALB": "213", "RFC2": "5982"}


def test_a_gene_with_several_transcripts_is_no_long_table(write):
    rows = "".join(f"{gene},t{i},{i}\n" for i, gene in enumerate(["TP53", "EGFR", "KRAS"] * 2))
    assert read_bulk(write("gene,isoform,count\n" + rows)).X.tolist() == [[3, 5, 7]]


@pytest.mark.parametrize(
    "columns",
    [
        "baseMean,log2FoldChange,stat,padj",
        "baseMean,log2FoldChange,lfcSE,svalue",
        "baseMean,baseMeanA,baseMeanB,foldChange,log2FoldChange,pval,padj",
        "Base mean,log2(FC),StdErr,Wald-Stats,P-value,P-adj",
        "logFC,unshrunk.logFC,logCPM,PValue,FDR",
        "logFC,CI.L,CI.R,AveExpr,t,P.Value,adj.P.Val,B",
        "pval,qval,b,se_b,mean_obs,var_obs,tech_var,sigma_sq,rss,degrees_free",
        "group,scores,logfoldchanges,pvals,pvals_adj,pct_nz_group",
        "p_val,avg_log2FC,pct.1,pct.2,p_val_adj",
        "T_vs_N.log2FoldChange,T_vs_N.pvalue,T_vs_N.padj",
        "logFC.treated,t.treated,P.Value.treated",
        "DETECTION P-VALUE",
    ],
)
def test_test_results_are_no_samples(columns, write):
    results = ",".join("0.5" for _ in columns.split(","))
    with pytest.raises(ValueError, match="test results, not samples"):
        read_bulk(write(f"gene,{columns}\nTP53,{results}\nEGFR,{results}\n"))
    beside = read_bulk(write(f"gene,{columns},P1_T,treated_2\nTP53,{results},7,8\nEGFR,{results},9,10\n"))
    assert beside.X.tolist() == [[7, 9], [8, 10]]


def test_samples_may_be_named_like_statistics(write):
    assert read_bulk(write("gene,T,B,FDR_1,PVALB,mean\nTP53,1,2,3,4,5\nEGFR,1,2,3,4,5\n")).n_obs == 5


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


@pytest.mark.parametrize(
    ("samples", "sheet", "key"),
    [
        ("X2,X1", '"",animal,kind\n1,2,first\n2,1,second\n', "animal"),
        ("2,1", '"",animal,kind\n1,2,first\n2,1,second\n', "animal"),
        ("T1,T2", "matched_to,library,kind\nT2,T1,first\nT1,T2,second\n", "library"),
    ],
)
def test_a_doubtful_column_of_ids_needs_sample_key(samples, sheet, key, write):
    table, sheet = write(f"gene,{samples}\nTP53,1,2\n"), write(sheet, "sheet.csv")
    with pytest.raises(ValueError, match="`sample_key=`"):
        read_bulk(table, metadata=sheet)
    assert read_bulk(table, metadata=sheet, sample_key=key).obs["kind"].tolist() == ["first", "second"]


@pytest.mark.parametrize(
    ("samples", "sheet"),
    [
        ("T1,T2", "matched_to,sample,kind\nT2,T1,first\nT1,T2,second\n"),
        ("T1,T2", ",matched_to,kind\nT1,T2,first\nT2,T1,second\n"),
        ("T1,T2", "library,alias,kind\nT1,T1,first\nT2,T2,second\n"),
        ("X2,X1", ",animal_id,kind\n1,2,first\n2,1,second\n"),
        ("TCGA-AA-0001-01A,TCGA-AA-0002-01A", "sample,kind\nTCGA-AA-0001-01A-02R,first\nTCGA-AA-0002,second\n"),
    ],
)
def test_a_plain_column_of_ids_is_taken(samples, sheet, write):
    adata = read_bulk(write(f"gene,{samples}\nTP53,1,2\n"), metadata=write(sheet, "sheet.csv"))
    assert adata.obs["kind"].tolist() == ["first", "second"]


def test_small_numbers_are_not_guessed_to_be_ids(write):
    sheet = pd.DataFrame({"sample": ["P1", "P2"], "grade": [2, 1]})
    with pytest.raises(ValueError, match=r"names none of the samples.*same ids"):
        read_bulk(write("gene,X1,X2\nTP53,1,2\n"), metadata=sheet)
    assert read_bulk(write("gene,P1,P2\nTP53,1,2\n"), metadata=sheet).obs["grade"].tolist() == [2, 1]


@pytest.mark.parametrize(
    "ids",
    [
        {"sample": ["TCGA-AA-0001-01A", "TCGA-AA-0002"]},
        {"patient": ["TCGA-AA-0001", "TCGA-AA-0002"], "sample": ["TCGA-AA-0001-01", "TCGA-AA-0002-01"]},
    ],
)
def test_a_normal_never_takes_its_tumour_s_row(ids, write):
    table = write("gene,TCGA-AA-0001-11A,TCGA-AA-0002-01A\nTP53,1,2\n")
    with pytest.warns(UserWarning, match="sample sheet"):
        adata = read_bulk(table, metadata=pd.DataFrame(ids | {"kind": ["COAD", "LIHC"]}))
    assert adata.obs["kind"].dropna().to_dict() == {"TCGA-AA-0002-01A": "LIHC"}


def test_a_normal_that_takes_its_patient_s_row_is_reported(write):
    table = write("gene,TCGA.AA.0001.11A,TCGA.AA.0002.01A\nTP53,1,2\n")
    with pytest.warns(UserWarning, match=r"^'TCGA.AA.0001.11A' are normal.*rows of their own"):
        read_bulk(table, metadata=pd.DataFrame({"patient": ["TCGA-AA-0001", "TCGA-AA-0002"], "kind": "COAD"}))
    sheet = pd.DataFrame({"patient": ["TCGA-AA-0001-11", "TCGA-AA-0002"], "kind": ["normal", "COAD"]})
    assert read_bulk(table, metadata=sheet).obs["kind"].tolist() == ["normal", "COAD"]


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


@pytest.mark.parametrize("headings", ["Details,,Values", ",Clinical,"])
def test_headings_above_a_sample_sheets_header(headings, tmp_path):
    (tmp_path / "counts.csv").write_text("gene,S1,S2\nALB,1,2\nTP53,3,4\n")
    (tmp_path / "sheet.csv").write_text(f"{headings}\nsample,type,age\nS1,COAD,61\nS2,LUAD,55\n")
    obs = read_bulk(tmp_path / "counts.csv", metadata=tmp_path / "sheet.csv").obs
    assert obs.to_dict("list") == {"type": ["COAD", "LUAD"], "age": [61, 55]}

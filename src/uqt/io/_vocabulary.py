"""The names by which formats, columns, genes and samples are recognised."""

import re
from collections.abc import Sequence

#: Tools' files for one sample, known by their value columns. The first is the default.
FORMATS = {
    "GDC STAR counts": ("unstranded", "stranded_first", "stranded_second"),
    "RSEM": ("expected_count", "TPM", "FPKM"),
    "Salmon": ("NumReads", "TPM"),
    "kallisto": ("est_counts", "tpm"),
    "TCGA RSEM": ("raw_count", "scaled_estimate"),
    "TCGA RSEM normalised": ("normalized_count",),
    "StringTie": ("TPM", "FPKM", "Coverage"),
}

# Column names, as `plain` spells them.
SYMBOL_COLUMNS = {
    "genesymbol", "symbol", "genename", "hugosymbol", "hugo", "hgncsymbol", "externalgenename",
    "geneshortname", "mgisymbol", "prgenesymbol",
}  # fmt: skip
ENTREZ_COLUMNS = {"entrez", "entrezid", "entrezgeneid", "entrezgene", "ncbigeneid"}
GENE_COLUMNS = SYMBOL_COLUMNS | ENTREZ_COLUMNS | {
    "gene", "genes", "geneid", "geneids", "ensembl", "ensemblid", "ensemblgeneid", "targetid", "transcript",
    "transcriptid", "tx", "txname", "feature", "featureid", "hybridizationref", "idref", "trackingid",
}  # fmt: skip
SAMPLE_COLUMNS = {
    "sampleid", "samplename", "sample", "samples", "samplebarcode", "barcode", "patientid", "patient", "caseid", "run",
}  # fmt: skip
NAME_COLUMNS = GENE_COLUMNS | SAMPLE_COLUMNS | {"id", "name", "rownames", "unnamed0"}
ANNOTATION_COLUMNS = NAME_COLUMNS | {
    "description", "genedescription", "genetype", "biotype", "genebiotype", "transcriptids", "chr", "chrom",
    "chromosome", "chromosomename", "seqnames", "start", "end", "stop", "startposition", "endposition", "strand",
    "length", "width", "genelength", "exonlength", "transcriptlength", "lengthbp", "efflength", "effectivelength",
    "gccontent", "hgncid", "cytoband", "age", "sex", "batch", "stage", "grade", "label", "class", "purity", "replicate",
}  # fmt: skip

# Titles as `words` spells them. The first shows a table of test results; the others count only in such a table.
TEST_RESULT = re.compile(
    r"\b((adj)?[pq] ?val(ue)?s?(adj)?|p ?adj(ust)?|fdr$|(avg)?log ?2? ?(fc|fold ?changes?)|lfc ?se|base ?mean[ab]?)\b"
)
STATISTIC = re.compile(
    r"\b((test)?stat(s|istic)?|s ?value|std ?err(or)?|fold ?change|ave ?expr|scores?|mean|var|sigma|pct\d?|fdr|vs)\b"
    r"|^([tbfz]|lr|se( b)?|l?fc|ci [lr]|log ?cpm|value ?[12]|rss|iqr|df|degrees free|group|cluster|rank)$"
)
QUANTITY = r"(?:(?:raw|read|expected|normali[sz]ed)[ _.]?)*counts?|reads|tpm|cpm|[fr]pkm|value|expression|x"
PART_OF_GENE = re.compile("probe|spot|exon|isoform|transcript", re.IGNORECASE)
SUMMARY_ROW = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(?i:(grand )?totals?:?|sum)"
)
ENSEMBL_GENE = re.compile(r"ENS[A-Z]*GR?\d{6,}\S*")
TRANSCRIPT = re.compile(r"(ENS[A-Z]*T\d{6,}|[NX][MR]_\d+|uc\d{3}[a-z]{3})\S*")
# Large gene families and well-known genes: enough to tell a list of symbols from a list of samples.
GENE = re.compile(
    rf"{ENSEMBL_GENE.pattern}|{TRANSCRIPT.pattern}|\S+\|\d+|\S+ \(\d{{3,}}\)|gene[ _.-]?\d+|C\d+orf\d+|(MT|HLA)-\w+"
    r"|(ZNF|SLC|RP[LS]|MRP[LS]|KRT|COL|CYP|TMEM|FAM|LINC|LOC|MIR|CCDC|ABC[A-G]|ADAM|ADAMTS|ATP|CDK|CXCL|CCL|IL|MMP"
    r"|NDUF[ABSV]|RAB|SOX|FOX[A-P]|HOX[A-D]|GATA|PAX|KLK|TSPAN|BRCA(?=[12]$)|ERBB|WNT|FGFR?|USP|TRIM)\d{1,2}[A-Z\d]{0,7}"
    r"|TP53|EGFR|KRAS|MYC|PTEN|BRAF|ESR1|ACTB|GAPDH|B2M|ALB|VIM|EPCAM|PTPRC|MKI67|A1BG|A2M|XIST|CD(3[DEG]|4|8A|19|274)",
    re.IGNORECASE,
)
SAMPLE = re.compile(
    r"(TCGA|GTEX|TARGET)[-._].+|([SED]R[RXS]|GSM)\d{4,}.*|(sample|patient|tumou?r|normal|control)[ _.-]?\d+.*|.+\.bam",
    re.IGNORECASE,
)


def plain(column: str) -> str:
    """Spell a column's name without case or punctuation."""
    return re.sub(r"[\W_]", "", column).lower()


def words(column: str) -> str:
    """Spell a column's name as words in lower case: `baseMean_A` is "base mean a"."""
    return re.sub(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])", " ", column).strip().lower()


def share(pattern: re.Pattern[str], names: Sequence[str]) -> float:
    """Estimate the share of names that match, from up to about a thousand of them."""
    some = names[:: max(1, len(names) // 1000)]
    return sum(pattern.fullmatch(name) is not None for name in some) / max(1, len(some))

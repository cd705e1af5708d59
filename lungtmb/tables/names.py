"""The headings under which each field is known, best first. Case and spacing do not matter."""

from lungtmb.tables.fields import FROM_MAF

# Other tables number their smoking levels differently, so only these headings may hold codes.
TCGA_SMOKING = (
    "tobacco_smoking_history",  # before its twin, which Xena leaves mostly blank
    "tobacco_smoking_history_indicator",
    "tobacco_smoking_status",
    "patient smoking history category",
)
AGE_IN_YEARS_OR_DAYS = ("age_at_diagnosis",)
STAGE_OR_T_CATEGORY = ("tumor stage", "tumour stage")
N_CATEGORY = ("nodal stage", "node stage", "lymph node stage", "N stage", "N category", "pN", "N")
SAMPLE = (
    *("sample id", "bcr_sample_barcode", "tumor_sample_barcode", "sample"),
    *("sample barcode", "sample name", "tumor sample id", "tumour sample id", "specimen id"),
    "sample identifier",
)

COLUMN_NAMES: dict[str, tuple[str, ...]] = {
    "case_id": (
        # Barcodes first: the GDC's case_id is a UUID, and Biotab's patient_id is four characters.
        "bcr_patient_barcode",
        "cases.submitter_id",
        "case_submitter_id",
        "submitter_id",
        "case_id",
        "patient id",
        "patient identifier",
        "subject id",
        "participant id",
        "case number",
        "case no",
        "patient number",
        "patient no",
        "case",
        "patient",
        "id",
        *SAMPLE,
    ),
    "site": (
        "tissue source site code",
        "tissue source site",
        "hospital",
        "institution",
        "centre",
        "center",
        "site id",
        "site",
    ),
    "age": (
        "age_at_index",
        "age_at_initial_pathologic_diagnosis",
        "diagnosis age",
        "age",
        "age (years)",
        "age (yrs)",
        "age (y)",
        "age in years",
        "age at diagnosis (years)",
        *AGE_IN_YEARS_OR_DAYS,
        "age at surgery",
        "patient age",
    ),
    "sex": ("sex", "sex_at_birth", "gender", "sex (M/F)", "sex (F/M)", "patient sex"),
    "stage": (
        "ajcc_pathologic_stage",
        "ajcc_pathologic_tumor_stage",
        "pathologic stage",
        "pathological stage",
        "path stage",
        "pStage",
        "neoplasm disease stage american joint committee on cancer code",
        "ajcc stage",
        "uicc stage",
        "overall stage",
        "stage group",
        "stage",
        "tnm stage",
        *STAGE_OR_T_CATEGORY,
    ),
    "smoking": (
        *TCGA_SMOKING,
        "smoking status",
        "smoking history",
        "smoking",
        "smoker",
        "tobacco use",
    ),
    "mutation_count": ("mutation count", "number of mutations", "total mutations", "mutations"),
    "mutations_per_mb": (
        "mutations_per_mb",
        "mutations per megabase",
        "TMB (mut/Mb)",
        "TMB (muts/Mb)",
        "TMB (mutations/Mb)",
        "TMB per Mb",
        "mutations/Mb",
        "mut/Mb",
        "TMB (nonsynonymous)",
        "TMB score",
        "TMB",
        "tumor mutational burden",
        "tumour mutational burden",
        "tumor mutation burden",
        "tumour mutation burden",
    ),
    "target": (),  # only the user can name it
    FROM_MAF: (FROM_MAF,),
    "split": ("split", "train/test"),
    # These say which of a case's rows describe its primary tumour.
    "sample": SAMPLE,
    "sample_type": ("sample type", "type of sample", "sample type detailed", "specimen type"),
    "tissue_type": ("tissue type", "sample class"),
    "tumor_class": ("classification_of_tumor", "tumor_descriptor"),
    "is_primary": ("diagnosis_is_primary_disease",),
}
TYPE_FIELDS = ("sample_type", "tissue_type", "tumor_class")  # a table may need all three
# What every table is searched for, to tell whose tissue a row describes.
IDENTITY = {
    field: COLUMN_NAMES[field] for field in ("case_id", "sample", *TYPE_FIELDS, "is_primary")
}
MAF_NAMES: dict[str, tuple[str, ...]] = {
    "aliquot": ("Tumor_Sample_Barcode",),
    "variant_class": ("Variant_Classification",),
    "origin": ("Mutation_Status",),
}

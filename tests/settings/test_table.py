"""languages.tsv as people save it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyt5.files.errors import Problems, UserError
from manyt5.settings.table import read_table

CLEAN = (
    "language\tname\tmonolingual\tsteps\tcharacters\n"
    "nno_Latn\tNorwegian Nynorsk\tyes\t31250\t92000000000\n"
    "nan\tNone\tno\t\t1500\n"
    "no\tBokmål\t\t7\t\n"
)
ALIGNED = """\
language  name               monolingual  steps   characters
nno_Latn  Norwegian Nynorsk  yes          31250  92000000000
nan       None               no                         1500
no        Bokmål                              7
"""
VARIANTS = {
    "commas": CLEAN.replace("\t", ",").replace("31250", '"31,250"').encode(),
    "semicolons": ("sep=;\n" + CLEAN.replace("\t", "; ").replace("31250", "31 250")).encode(),
    "aligned": ALIGNED.encode(),
    "markdown": "".join(
        f"| {line} |\n" for line in CLEAN.replace("\t", " | ").splitlines()
    ).encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "case": CLEAN.replace("language", "LANGUAGE")
    .replace("nno_Latn", "NNO-latn")
    .replace("yes", "Yes")
    .encode(),
    "spaces": CLEAN.replace("\t", " \t\u00a0").replace("\n", " \t\t\n").encode(),
    "title": ("Language, size and cost\n\n# note\n" + CLEAN.replace("\n", "\n\t\t\n#x\n")).encode(),
    "suffixes": CLEAN.replace("92000000000", "92B")
    .replace("1500", "1.5k")
    .replace("31250", "31,250")
    .encode(),
    "every column of a spreadsheet": CLEAN.replace("\n", "\t" * 16_384 + "\n").encode(),
    "spreadsheet numbers": CLEAN.replace("92000000000", "9.20E+10")
    .replace("31250", "31250.0")
    .encode(),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "languages.tsv"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        problems = Problems()
        rows = read_table(path, problems)
        problems.raise_if_any()
        return [replace(row, place="") for row in rows]

    return read


def test_the_clean_table(read):
    assert [(r.language, r.name, r.monolingual, r.settings, r.characters) for r in read(CLEAN)] == [
        ("nno_Latn", "Norwegian Nynorsk", True, {"steps": 31_250}, 92 * 10**9),
        ("nan", "None", False, {}, 1_500),
        ("no", "Bokmål", True, {"steps": 7}, None),
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(read, variant):
    assert read(VARIANTS[variant]) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("language\tstpes\na\t1", "line 1: unknown column 'stpes'; did you mean 'steps'"),
        ("language\tsteps\tSteps\na", "line 1: the column 'steps' stands twice"),
        ("language\nnno_Latn\n\nNNO-Latn", r"line 4 \(nno_Latn\): also on line 2"),
        ("language\n../etc", "line 2: .*cannot name a folder.*such as 'etc'"),
        ("language\tsteps\na\t31.250", "line 2: steps: '31.250' is ambiguous"),
        ("language\tepochs\na\t1,500", "line 2: epochs: '1,500' is ambiguous"),
        ("language,name\na,B,C", "line 2: the cell 'C' stands under no column"),
        ("language,steps,nodes\na,31,250,", "line 2: .*a comma in a number"),
        ("language\tsteps\na\t-3", "line 2: steps is -3, but it should be greater than 0"),
        ("language\tsteps\tepochs\na\t1\t2", "line 2: steps and epochs are alternatives"),
        ("language\tmonolingual\na\tmaybe", "line 2: monolingual: 'maybe' is neither yes nor no"),
        ("language\tmodel\na\tbsae", "did you mean 'base'"),
        ("language\tname\n\tNameless", "line 2: language is missing"),
        ('language\tname\na\t"open\nb\tB', "line 2: a quote is never closed"),
        ('language\tname\na\t"open\nb\tB"', "line 2: a quoted cell runs on into the next row"),
        ("language  name  steps\na   5", "line 2: its cells do not line up"),
        ("nno_Latn\tyes", "line 1: no header with a column 'language'"),
        ("language\nlanguage\naa", "line 2: this is a second header"),
        ("language\tOptimizer\na", "unknown column 'Optimizer'; did you mean 'optimiser'"),
        ("language\twarmup\na", "unknown column 'warmup'; did you mean 'warmup_steps'"),
        ("language\tSteps (total)\na", "unknown column .*; did you mean 'steps'"),
        ("language\tLR\na", "unknown column 'LR'; did you mean 'learning_rate'"),
        ("language\tresults\na", "unknown column 'results'; it belongs in config/config.yaml"),
        ("language\naa\nTotal", "line 3: .*a row of sums"),
        ("language\tname\na\tå".encode("latin-1"), "line 2: not utf-8; save it as UTF-8"),
        (b"PK\x03\x04", "spreadsheet's own format"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(UserError, match=f"languages.tsv.*{message}"):
        read(content)


@given(st.text(alphabet='ab1.,;|#"\t\n -_{}\0', max_size=40), st.sampled_from("\t,; "))
def test_no_table_gives_a_traceback(read, body, delimiter):
    try:
        rows = read(delimiter.join(["language", "steps", "model"]) + "\n" + body)
    except UserError as error:
        assert "languages.tsv" in str(error)
    else:
        assert all(row.language.replace("-", "").replace("_", "").isalnum() for row in rows)


def test_a_space_inside_an_aligned_cell_does_not_split_it(read):
    lines = [
        "language  name           steps   nodes",
        "aa        Sign Language",
        f"{'bb':25}31 250",
    ]
    assert [(row.name, row.settings) for row in read("\n".join(lines))] == [
        ("Sign Language", {}),
        ("bb", {"steps": 31_250}),
    ]


@pytest.mark.parametrize("title", ["", "Language, size and cost\n"])
@pytest.mark.parametrize("delimiter", "\t,")
def test_columns_of_the_user_s_own_are_ignored_with_a_note(campaign, title, delimiter):
    own = ["Remarks", "Notes", "Notes", "Status", "Region", "Script", "Language family", "Source"]
    lines = [["language", *own], ["aa", '"small\nbut clean"', "language"]]
    loaded = campaign.table(title, *map(delimiter.join, lines)).load()
    assert [(code, each.row.settings) for code, each in loaded.languages.items()] == [("aa", {})]
    assert loaded.warnings == [
        f"languages.tsv: ignoring the columns that name no setting: {', '.join(map(repr, own))}"
    ]

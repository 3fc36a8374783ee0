"""Documents that hold test text are left out, and no others."""

import shutil
import unicodedata
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyt5.sharding.contamination import Matcher
from support import text

ENGLISH = "The fission bomb works on the principle that it takes energy to put together a nucleus."
CZECH = "Příliš žluťoučký kůň úpěl ďábelské ódy, zatímco čtyři černé kočky tiše přecházely ulici."
RUSSIAN = "Бомба деления работает по принципу, согласно которому для сборки ядра нужна энергия."
CHINESE = "裂变式原子弹的工作原理是，将许多质子和中子组合成一个原子核需要消耗大量的能量。"
THAI = "ระเบิดฟิชชันทำงานบนหลักการที่ว่าการรวมนิวเคลียสที่มีโปรตอนและนิวตรอนจำนวนมากต้องใช้พลังงาน"
HINDI = "विखंडन बम इस सिद्धांत पर काम करता है कि कई प्रोटॉन और न्यूट्रॉन वाले नाभिक को जोड़ने में ऊर्जा लगती है।"
SENTENCES = [ENGLISH, CZECH, RUSSIAN, CHINESE, THAI, HINDI]
MATCHER = Matcher([*SENTENCES, "Thank you very much.", "谢谢你的帮助。", ""])


def letters(words):
    own = (each for each in words if unicodedata.category(each)[0] in "LMN")
    return sum(2.5 if unicodedata.east_asian_width(each) == "W" else 1 for each in own)


@settings(max_examples=500, deadline=None)
@given(st.sampled_from(SENTENCES), st.integers(0, 40), st.integers(15, 90))
def test_any_run_of_50_letters_is_found_and_a_shorter_one_is_not(sentence, start, length):
    run = sentence[start : start + length]
    is_found = MATCHER.is_in(f"1234 {run} 5678".encode())
    # A letter that has lost its bytes is taken to be there.
    assert is_found if letters(run) >= 50 else not is_found or letters(run) > 45


@pytest.mark.parametrize(
    ("sentence", "document"),
    [
        (ENGLISH, ENGLISH.upper().replace(" ", "\n  ")),
        (
            ENGLISH.replace("it takes", '" it takes " ,'),
            ENGLISH.replace("it takes", "“it\xa0takes”"),
        ),
        (unicodedata.normalize("NFD", CZECH), CZECH),
        (RUSSIAN.title(), RUSSIAN.lower()),
        (" ".join(CHINESE), CHINESE),
    ],
)
def test_spaces_marks_and_case_hide_nothing(sentence, document):
    assert Matcher([sentence]).is_in(document.encode())


def test_short_sentences_cost_no_documents():
    assert not MATCHER.is_in("Thank you very much. 谢谢你的帮助。 ".encode() * 20)
    assert not Matcher(["Yes."]).is_in(b"Yes.")
    assert not MATCHER.is_in(b"...")


@pytest.mark.controller
def test_test_text_is_left_out_and_later_files_disturb_no_started_model(campaign):
    from manyt5.data.shards import Shards
    from manyt5.results.score_sheet import Sheet
    from manyt5.stages.graph import Graph
    from manyt5.worker.cpu_job import run_cpu_stage
    from support.tasks import write_base

    planted = [f"Before. {each} After." for each in (ENGLISH, CZECH, RUSSIAN)]
    text.write_hplt(campaign.corpus("eng_Latn"), [*text.documents(200), *planted])
    pairs = text.write(
        campaign.folder / "pairs/eng/data.tsv", f"sen\twrong_sen\n{ENGLISH}\tx".encode()
    )
    text.write(campaign.folder / "ner/en_x-ud-train.iob2", b"1\tAnn\tB-PER\n")
    tagged = "".join(f"{n}\t{word}\tO\n" for n, word in enumerate(CZECH.split()))
    text.write(campaign.folder / "ner/en_x-ud-test.iob2", tagged.encode())
    for split in ("train", "dev", "test"):
        text.write(campaign.folder / f"sib/eng_Latn/{split}.tsv", b"text\tcategory\na\ttrvael")
    evaluation = {"multiblimp": "pairs", "ner": "ner", "texts": "texts", "sib200": "sib"}
    evaluation["held_out_passages"] = 1
    campaign.languages("eng_Latn").configure(decontaminate=True, top={"evaluation": evaluation})
    campaign.run_stages(cores=2).start_training("eng_Latn")

    manifest = campaign.manifest("text/eng_Latn")
    assert manifest["documents_contaminated"] == 2
    counts = (n for key, n in manifest.items() if key.startswith("documents_"))
    assert sum(counts) == 2 * manifest["documents_read"] == 2 * 203
    with Shards(campaign.results / "text/eng_Latn") as shards:
        kept = {
            each.decode() for each in [*shards.train_documents(), *shards.validation_documents()]
        }
    assert kept & set(planted) == {planted[2]}

    assert manifest["tasks_with_unread_test_files"] == ["sib200"]

    text.write(campaign.folder / "texts/eng_Latn.txt", RUSSIAN.encode())
    assert campaign.pending() == ["train eng_Latn", "export eng_Latn"]
    # Any model can stand in for the trained one.
    write_base(campaign.folder / "base")
    spec = campaign.spec("evaluate", "eng_Latn").model_copy(update={"model_folder": Path("base")})
    with chdir(campaign.folder):
        run_cpu_stage(spec, 1)
    entries = Sheet.read(campaign.results / "models/eng_Latn/evaluation").entries
    assert {task: each["eng_Latn"].is_decontaminated for task, each in entries.items()} == {
        "held_out": None, "multiblimp": True, "ner": True, "texts": False, "sib200": False,
    }  # fmt: skip
    assert "eng_Latn: not decontaminated" in campaign.manyt5("scores", "--task", "texts")

    # After a purge, the same shards are made again, and not others.
    index = (campaign.results / "text/eng_Latn/index.npy").read_bytes()
    for folder in ("text", "models/eng_Latn/tokens"):
        shutil.rmtree(campaign.results / folder)
    moved = pairs.rename(campaign.folder / "moved")
    with chdir(campaign.folder):
        assert "test file multiblimp/data.tsv" in Graph(campaign.load()).problems[0]
    moved.rename(pairs)
    campaign.run_stages("shard")
    assert (campaign.results / "text/eng_Latn/index.npy").read_bytes() == index

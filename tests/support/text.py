"""Made-up text, and corpus files to hold it."""

import json
import random

import zstandard

LATIN = "abcdefghijklmnopqrstuvwxyzæøå"


def documents(count, seed=0, letters=LATIN, words=40):
    """Distinct documents whose words follow Zipf's law."""
    generator = random.Random(seed)
    lexicon = ["".join(generator.choices(letters, k=generator.randint(2, 8))) for _ in range(400)]
    weights = [1 / rank for rank in range(1, len(lexicon) + 1)]
    return [
        f"{number} "
        + " ".join(generator.choices(lexicon, weights, k=generator.randint(words // 2, 2 * words)))
        + "."
        for number in range(count)
    ]


def json_lines(texts, field="text"):
    records = ({"id": number, field: text} for number, text in enumerate(texts))
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_hplt(folder, texts, files=2):
    for number in range(files):
        part = texts[number * len(texts) // files : (number + 1) * len(texts) // files]
        name = f"{5 + number % 6}_{1 + number // 6}.jsonl.zst"
        write(folder / name, zstandard.compress(json_lines(part)))


def read_hplt(folder):
    texts = []
    for path in sorted(folder.glob("*.jsonl.zst")):
        with zstandard.open(path, "rb") as file:
            texts += [json.loads(line)["text"] for line in file.read().splitlines()]
    return texts

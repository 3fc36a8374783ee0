"""What cpu_stages.py compares manyt5 with. Each runs in a process of its own, on one core."""

import os
import sys
from pathlib import Path

import zstandard


def decode(corpus: str) -> None:
    for path in sorted(Path(corpus).glob("*.jsonl.zst")):
        with path.open("rb") as file:
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            while stream.read(2**19):
                pass


def floor(corpus: str, model: str) -> None:
    """The three libraries alone: nothing is checked, shuffled or written."""
    import orjson
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_file=model)
    for path in sorted(Path(corpus).glob("*.jsonl.zst")):
        with path.open("rb") as file:
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            rest = b""
            while chunk := stream.read(2**19):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    processor.encode(orjson.loads(line)["text"])


def datatrove(corpus: str, tokenizer_json: str, output: str) -> None:
    os.environ.update(TOKENIZERS_PARALLELISM="false", LOGURU_LEVEL="ERROR")
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    documents = JsonlReader(corpus, glob_pattern="*.jsonl.zst").run()
    writer = DocumentTokenizer(output, tokenizer_name_or_path=tokenizer_json, eos_token="</s>")
    writer.run(documents)


if __name__ == "__main__":
    {"decode": decode, "floor": floor, "datatrove": datatrove}[sys.argv[1]](*sys.argv[2:])

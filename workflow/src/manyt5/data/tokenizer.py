"""The tokenizer stage: a SentencePiece unigram model that loses no text."""

import io
from typing import Any

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_atomically
from manyt5.campaign.paths import TOKENIZER_MODEL
from manyt5.campaign.progress import say
from manyt5.campaign.records import Outcome, finished_manifest, started_training
from manyt5.campaign.runs import language_shares
from manyt5.campaign.specs import TOKENIZER_THREADS, TokenizerSpec
from manyt5.data.encoding import Encoder
from manyt5.data.shards import Shards
from manyt5.data.tokenizer_sample import MAX_SENTENCE_BYTES, TokenizerSample
from manyt5.recipe import vocabulary

# Characters may take this much of the learned pieces; the rest is left for longer ones.
_MAX_ALPHABET_SHARE = 0.75
_POOR_BYTE_FALLBACK_RATE = 0.05
_POOR_BYTES_PER_TOKEN = 2.0


def make_tokenizer(spec: TokenizerSpec) -> Outcome:
    texts = {
        language: finished_manifest(spec.results.text(language), fingerprint)
        for language, fingerprint in spec.text_fingerprints.items()
    }
    sizes = {language: text["characters_in_corpus"] for language, text in texts.items()}
    shares = language_shares(spec.sampling, sizes)
    warnings: list[str] = []
    model = _copy_kept_by_training(spec) or _train(spec, shares, warnings)
    write_atomically(spec.folder / TOKENIZER_MODEL, model)

    encoder = Encoder(model)
    vocab_size = encoder.processor.vocab_size()
    if vocab_size < spec.vocab_size:
        warnings.append(
            f"the text supports only {vocab_size:,} of the {spec.vocab_size:,} pieces asked for; "
            "the model gets this smaller vocabulary"
        )
    quality = {}
    for language in texts:
        with Shards(spec.results.text(language)) as shards:
            if documents := shards.validation_documents():
                quality[language] = _quality(encoder, documents)
                warnings += _quality_warnings(language, quality[language])
    return Outcome(
        summary=f"{vocab_size:,} pieces"
        + "".join(
            f"; {language} has {measured['characters_per_token']:.2f} characters per token "
            f"and {measured['byte_fallback_rate']:.1%} byte fallback"
            for language, measured in list(quality.items())[:3]
        ),
        facts={
            "vocab_size": vocab_size,
            "sentinels": spec.sentinels,
            "shares": shares,
            "quality": quality,
        },
        warnings=warnings,
        outputs=[spec.folder / TOKENIZER_MODEL],
    )


def _copy_kept_by_training(spec: TokenizerSpec) -> bytes | None:
    """After a purge, training must get its own tokenizer back, whatever the library's version."""
    copy = spec.results.train(spec.model) / TOKENIZER_MODEL
    is_started = started_training(spec.results, spec.model) is not None
    return copy.read_bytes() if is_started and copy.exists() else None


def _train(spec: TokenizerSpec, shares: dict[str, float], warnings: list[str]) -> bytes:
    sample = TokenizerSample(
        {spec.results.text(code): share * spec.sample_characters for code, share in shares.items()}
    )
    learned_pieces = spec.vocab_size - spec.sentinels - vocabulary.FIXED_PIECES
    alphabet_size = min(sample.alphabet_size, int(_MAX_ALPHABET_SHARE * learned_pieces))
    if alphabet_size < sample.alphabet_size:
        warnings.append(
            f"vocab_size {spec.vocab_size:,} has room for only {alphabet_size:,} of the text's "
            f"{sample.alphabet_size:,} characters; the rest are spelled in bytes"
        )
    say(f"tokenizer {spec.model}: training on {sample.characters:,} characters")
    trained = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sample.sentences(alphabet_size),
            model_writer=trained,
            model_type="unigram",
            vocab_size=spec.vocab_size - spec.sentinels,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            pad_id=vocabulary.PAD_ID,
            eos_id=vocabulary.EOS_ID,
            unk_id=vocabulary.UNKNOWN_ID,
            bos_id=-1,
            user_defined_symbols=["\n"],
            # The default rule turns ZWNJ and newline into spaces.
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=MAX_SENTENCE_BYTES,
            train_extremely_large_corpus=sample.characters > 10**9,
            num_threads=TOKENIZER_THREADS,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise UserError(
            f"SentencePiece cannot learn a vocabulary from {sample.characters:,} characters "
            f"({error}); give the model more text"
        ) from None
    return _with_sentinels(trained.getvalue(), spec.sentinels)


def _with_sentinels(trained: bytes, sentinels: int) -> bytes:
    """As control pieces, so that a literal `<extra_id_0>` in a document stays text."""
    model = sentencepiece_model_pb2.ModelProto.FromString(trained)
    for number in reversed(range(sentinels)):
        piece = model.pieces.add(piece=vocabulary.sentinel_piece(number), score=0.0)
        piece.type = piece.CONTROL
    model.trainer_spec.vocab_size = len(model.pieces)
    return bytes(model.SerializeToString())


def _quality(encoder: Encoder, documents: list[bytes]) -> dict[str, Any]:
    ids = encoder.encode(documents)
    tokens = len(ids) - len(documents)
    first_byte = encoder.processor.piece_to_id("<0x00>")
    byte_tokens = int(np.count_nonzero((ids >= first_byte) & (ids < first_byte + 256)))
    return {
        "characters_per_token": sum(len(document.decode()) for document in documents) / tokens,
        "bytes_per_token": sum(map(len, documents)) / tokens,
        "byte_fallback_rate": byte_tokens / tokens,
    }


def _quality_warnings(language: str, quality: dict[str, Any]) -> list[str]:
    if (
        quality["byte_fallback_rate"] <= _POOR_BYTE_FALLBACK_RATE
        and quality["bytes_per_token"] >= _POOR_BYTES_PER_TOKEN
    ):
        return []
    return [
        f"{language} is tokenized poorly: {quality['characters_per_token']:.2f} characters per "
        f"token, and {quality['byte_fallback_rate']:.1%} of tokens are bytes; raise vocab_size "
        "or tokenizer_sample_characters"
    ]

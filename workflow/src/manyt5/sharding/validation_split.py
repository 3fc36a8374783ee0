"""Validation text is chosen by its hash, so that equal texts always land on the same side."""

from dataclasses import dataclass, field

from manyt5.data.hashing import hash_bytes


@dataclass
class Candidates:
    """Candidates are texts that are held back from training until the validation set is chosen.

    Each is kept with its number of copies.
    """

    copies: dict[bytes, int] = field(default_factory=dict)

    def add(self, document: bytes, copies: int = 1) -> None:
        self.copies[document] = self.copies.get(document, 0) + copies

    def split(self, max_documents: float, max_characters: float) -> tuple[list[bytes], list[bytes]]:
        """Gives the texts for validation, and the others.

        Validation gets those with the lowest hashes that fit the bounds, but at least one.
        """
        characters = {text: len(text.decode()) * copies for text, copies in self.copies.items()}
        in_order = sorted(self.copies, key=hash_bytes)
        chosen = set()
        for text in in_order:
            if self.copies[text] <= max_documents and characters[text] <= max_characters:
                chosen.add(text)
                max_documents -= self.copies[text]
                max_characters -= characters[text]
        if in_order and not chosen:
            chosen.add(min(in_order, key=characters.__getitem__))
        every_copy = [text for text in in_order for _ in range(self.copies[text])]
        return (
            [text for text in every_copy if text in chosen],
            [text for text in every_copy if text not in chosen],
        )

"""From corpus files to batches: readers, shards, the tokenizer and the token store."""

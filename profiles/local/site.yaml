# yaml-language-server: $schema=../../config/schemas/site.schema.json
# This machine. docs/settings.md lists every key; `site` in the config overrides any of them.
scheduler: local
# cuda or rocm if the machine has such GPUs, and otherwise cpu.
accelerator: auto
# One rank for each GPU, or one on the CPU. With `accelerator: cpu`, a number gives that many ranks.
devices_per_node: auto

# SmolLM2-135M-Instruct and the drafter in this folder answer nine model-written prompts. The target is read from the
# Hugging Face cache, so download it first:
#
#   dspark-fetch generate --target HuggingFaceTB/SmolLM2-135M-Instruct
drafter:
  path: .
target:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
generate:
  prompts: prompts.jsonl
  max_new_tokens: 128

# The demo. Its model and captures are synthetic: launch/demo.sh writes them from recipe.json.
drafter:
  path: ../../build/demo/drafter
target:
  path: ../../build/demo/target
replay:
  captures: ../../build/demo/captures
  prompt_tokens: 16

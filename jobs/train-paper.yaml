# The model of Wang, Liang, Bai and Ma, "Adversarial Learning for Multi-Lingual Entity Linking",
# with the corrections in docs/training.md. Index and link with jobs/index-paper.yaml and jobs/link-paper.yaml.
documents: data/train/
kb: data/entities.jsonl
target: data/unlabelled/
dev: data/dev/
out: out/paper/model

model: FacebookAI/xlm-roberta-base  # or google-bert/bert-base-multilingual-cased
markers: true                       # [A] ... [/A] around the mention, one pass for each
pooling: max
frozen_layers: 0
critic_view: vector                 # the critic sees the vectors that are searched
adversary_weight: 1
target_fraction: 0.1                # the paper tries 0.01, 0.05 and 0.1
learn_spellings: false              # the paper has no name model
search: exact
steps: 2000
dropout: 0.1

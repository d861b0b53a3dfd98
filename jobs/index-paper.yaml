# After jobs/train-paper.yaml.
entities: data/entities.jsonl
model: out/paper/model
out: out/paper/index
search: exact  # IndexFlatIP, whatever the size

# After jobs/tiny/train.yaml: mel-ray index --config jobs/tiny/index.yaml
entities: examples/entities.jsonl
model: out/tiny/model
out: out/tiny/index
shards: 2

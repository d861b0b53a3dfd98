# Ten steps on the example, to try the machinery: mel-ray train --config jobs/tiny/train.yaml
documents: examples/documents.jsonl
kb: examples/entities.jsonl
target: examples/documents.jsonl
model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
out: out/tiny/model
workers: 2
steps: 10
batch_size: 8

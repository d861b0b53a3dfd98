# After jobs/tiny/index.yaml: mel-ray link --config jobs/tiny/link.yaml
documents: examples/documents.jsonl
index: out/tiny/index
out: out/tiny/links
shard_mode: actors  # the route that an index too large for one node takes

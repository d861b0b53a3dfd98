# After jobs/index-paper.yaml.
documents: data/test/
index: out/paper/index
out: out/paper/links
dense_k: 100  # the paper's top 100 candidates
top_k: 100

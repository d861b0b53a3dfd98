# Link a corpus: mel-ray link --config jobs/link.yaml --address http://127.0.0.1:8265
# Run it again to resume, or to link the files that have arrived since.
documents: s3://my-bucket/corpus/**/*.jsonl.gz
index: s3://my-bucket/index
out: s3://my-bucket/links

keep: [url]         # document columns to copy into the links
max_rejected: 0.01  # fail if more than this share of the records is bad
# nil_rate: 0.5     # the share of NILs, if you know it

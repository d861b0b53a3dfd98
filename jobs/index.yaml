# Index a large knowledge base: mel-ray index --config jobs/index.yaml --address http://127.0.0.1:8265
entities: s3://my-bucket/entities/
model: s3://my-bucket/model  # or a Hugging Face name; leave it out for LaBSE
out: s3://my-bucket/index
vector_cache: s3://my-bucket/vectors  # kept, so that a rebuild with the same texts encodes nothing

shards: 16  # a task holds one shard while building it; leave it out for one per million names

# Train on the eight GPUs of cluster.yaml: mel-ray train --config jobs/train.yaml --address http://127.0.0.1:8265
# The sizes are a starting point; they have not been tuned at this scale.
documents: s3://my-bucket/labelled/
kb: s3://my-bucket/entities/
target: s3://my-bucket/unlabelled/  # text in the languages to link; leave it out to train without the critic
dev: s3://my-bucket/dev/            # chooses the step to keep
out: s3://my-bucket/model

workers: 8
gpus_per_worker: 1

steps: 20000
batch_size: 1024       # of all workers together; each mention sees all their entities as negatives
learning_rate: 3e-5
dropout: 0.1           # a long run sees its labels many times
pool_size: 500000      # entities in which hard negatives are mined
refresh_every: 1000    # steps between re-encoding that pool and scoring dev
checkpoint_every: 500  # the most that a lost spot machine costs

# The image of kuberay.yaml. From the top of the checkout: docker build -f jobs/cluster/Dockerfile -t YOUR-IMAGE .
FROM python:3.11.7-bookworm
COPY pyproject.toml constraints.txt /etc/mel-ray/
# The dependencies alone: each job ships mel-ray itself.
RUN python -c "import tomllib; print(*tomllib.load(open('/etc/mel-ray/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /tmp/requirements.txt && pip install --no-cache-dir -r /tmp/requirements.txt -c /etc/mel-ray/constraints.txt
ENV RAY_USAGE_STATS_ENABLED=0

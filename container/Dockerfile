# Pretraining on NVIDIA's PyTorch image, which has Transformer Engine, flash-attn and Apex.
# This definition has not been built. docs/clusters.md says how to build and use it.
ARG RELEASE=25.12
FROM nvcr.io/nvidia/pytorch:${RELEASE}-py3

# The image's PIP_CONSTRAINT pins every package in it, also those of which we need another version.
# With no constraint, pip could replace torch, and Transformer Engine would stop loading.
# So only the compiled GPU stack stays pinned.
RUN pip list --format=freeze \
    | grep -iE '^(torch|torchvision|(pytorch[-_])?triton|transformer[-_]engine[a-z0-9_-]*|flash[-_]attn|apex)==' \
    > /etc/pip/gpu-stack.txt
ENV PIP_CONSTRAINT=/etc/pip/gpu-stack.txt

COPY . /opt/touchstone-gpt
RUN pip install --no-cache-dir "/opt/touchstone-gpt[pretrain]" && touchstone --version

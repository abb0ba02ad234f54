# docker build --build-arg BASE=<an image with torch, DeepSpeed and nvcc> --build-arg DSDOCTOR_SOURCE=<git URL> .
ARG BASE
FROM $BASE
ARG DSDOCTOR_SOURCE
RUN pip install "$DSDOCTOR_SOURCE"
WORKDIR /app
COPY . .
# A build has no GPU, so it judges the config and the command, and builds the job's ops for the GPUs named here.
RUN dsdoctor check --static --script train.sh
RUN dsdoctor build-ops --script train.sh --arch 8.0,9.0
CMD ["sh", "-c", "dsdoctor check --script train.sh && bash train.sh"]

# boxcar on NVIDIA's Triton image, for a GPU. Dockerfile.cpu is the small one for a CPU.
# 26.07 needs driver 580 or later, and compute capability 7.5 or more.
ARG TRITON_TAG=26.07
FROM nvcr.io/nvidia/tritonserver:${TRITON_TAG}-py3

# Any user may write to /cache, as OpenShift and `docker run --user` choose their own.
RUN useradd --uid 10001 --create-home boxcar && install -d -o boxcar -m 777 /cache

# The virtual environment leaves alone the packages that apt installed, which pip cannot replace.
# Triton's Python steps take their packages from the first python3 on PATH.
# NVIDIA's PYTHONPATH names DALI's packages, which would win over those that are pinned.
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=""
COPY pyproject.toml constraints.txt /opt/boxcar/
COPY deploy/install-packages /opt/boxcar/deploy/
# A plan loads only in the TensorRT that built it, so the bindings must be of the image's version.
# They come without libraries, and use the image's own. Its Python backend is built for numpy 1.
RUN /usr/bin/python3 -m venv --without-pip /opt/venv \
 && /usr/bin/python3 -m pip --python /opt/venv/bin/python install --no-cache-dir pip \
 && sh /opt/boxcar/deploy/install-packages build,gateway,int8,plot "numpy<2" \
      "tensorrt-cu${CUDA_VERSION%%.*}-bindings==$(echo "$TRT_VERSION" | cut -d. -f1-3).*"

COPY . /opt/boxcar
RUN python3 -m pip install --no-cache-dir --no-deps /opt/boxcar \
 && python3 -m boxcar.backends.tensorrt.builder version \
 && numpy=$(python3 -c 'import numpy; print(numpy.__version__, "from", numpy.__file__)') \
 && if ! grep -q "^numpy==${numpy%% *} " /opt/boxcar/constraints.txt; then \
      echo "Python imports numpy $numpy, which constraints.txt does not pin." \
        "Take that copy off Python's path." >&2; exit 1; \
    fi

USER 10001
ENV BOXCAR_HOST=0.0.0.0 BOXCAR_CACHE=/cache HF_HOME=/cache/huggingface \
    BOXCAR_STREAMS_OVERLAY=/cache/streams.overlay.json
VOLUME /cache
EXPOSE 5000 8000 8001 8002
# Building a plan can take many minutes.
HEALTHCHECK --interval=30s --timeout=70s --start-period=30m CMD ["boxcar", "status", "--check"]
# NVIDIA's own entry point comes first: it sets up CUDA for a driver that is older than the image.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "boxcar"]
CMD ["serve"]

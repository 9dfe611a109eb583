# docker build -t affectmap .
# docker run --rm -p 127.0.0.1:8765:8765 -e AFFECTMAP_TOKEN affectmap
FROM python:3.12-slim

RUN --mount=target=/source pip install --no-cache-dir "/source[serve]"

RUN useradd --create-home affectmap
USER affectmap
WORKDIR /home/affectmap

# The image holds the encoders, so a container downloads nothing.
ENV AFFECTMAP_CACHE=/home/affectmap/cache
RUN affectmap download
ENV HF_HUB_OFFLINE=1

EXPOSE 8765
ENTRYPOINT ["affectmap"]
CMD ["serve", "--host", "0.0.0.0", "--no-browser"]

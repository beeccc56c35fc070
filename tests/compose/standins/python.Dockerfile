# Stands in for the official Python image. Its pip and apt install from folders of packages.
FROM depthsweep-standin:debian
COPY . /packages
RUN echo 'deb [trusted=yes] file:/packages/debs ./' >/etc/apt/sources.list
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/packages/wheels

# Stands in for the official Python image. Its pip installs from a folder of wheels.
FROM depthsweep-standin:debian
COPY . /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels

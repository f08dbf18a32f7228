# yaml-language-server: $schema=../schemas/suite.schema.json
# A check of the installation that takes seconds and needs no network.
version: 1
include: [small-models.yaml]

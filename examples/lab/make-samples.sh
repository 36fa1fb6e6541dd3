#!/usr/bin/env bash
# Writes 300 made-up samples beside this script. S042 has a character that is no base.
set -euo pipefail
mkdir -p "$(dirname "$0")/samples"
cd "$(dirname "$0")/samples"
awk 'BEGIN {
  for (sample = 1; sample <= 300; sample++) {
    file = sprintf("S%03d.fasta", sample)
    for (read = 1; read <= 20; read++) {
      bases = (sample == 42 && read == 7) ? "?" : ""
      for (i = 0; i < 60; i++) bases = bases substr("ACGTacgtN", 1 + int(rand() * 9), 1)
      print ">read" read "\n" bases > file
    }
    close(file)
  }
}'

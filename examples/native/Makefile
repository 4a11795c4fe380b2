# A Python that has viewstack, or else the checkout's own.
PYTHON ?= $(shell python3 -c 'import viewstack' 2>/dev/null && echo python3 || echo ../../.venv/bin/python)
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

.PHONY: clean

build/edges.pgm: build/edges build/rings.pgm
	build/edges build/rings.pgm $@

build/edges: main.c build/sobel.o
	$(CC) $(CFLAGS) -Ibuild main.c build/sobel.o -lm -pthread -o $@

build/sobel.o: sobel.py | $(filter ../../.venv/%,$(PYTHON))
	$(PYTHON) sobel.py build

build/rings.pgm: build/sobel.o

../../.venv/bin/python:
	$(MAKE) -C ../.. .venv/installed

clean:
	rm -rf build

# A Python that has viewstack, or else the checkout's own.
PYTHON ?= $(shell python3 -c 'import viewstack' 2>/dev/null && echo python3 || echo ../../.venv/bin/python)
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

.PHONY: clean

build/edges.pgm: build/edges build/sobel-rings.pgm
	build/edges build/sobel-rings.pgm $@

build/edges: main.c build/sobel.o
	$(CC) $(CFLAGS) -Ibuild main.c build/sobel.o -lm -pthread -o $@

build/%.o build/%.h build/%-rings.pgm: %.py | $(filter ../../.venv/%,$(PYTHON))
	$(PYTHON) $< build

../../.venv/bin/python:
	@test -d ../../viewstack || { echo "python3 has no viewstack: install it, or run make PYTHON=..." >&2; exit 2; }
	$(MAKE) -C ../.. .venv/installed

clean:
	rm -rf build

/* Finds the edges in a binary PGM image of any size, with the library that sobel.py builds. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sobel.h"

#define LARGEST_SIDE 1000000

static void fail(const char *what, const char *cause) {
    fprintf(stderr, "edges: %s: %s\n", what, cause);
    exit(2);
}

/* The next number of the header, and the one space after it. It gives -1 if there is none. */
static long number(FILE *file) {
    long value = 0;
    int c = fgetc(file);
    for (int in_comment = 0; c != EOF && (in_comment || c == '#' || isspace(c)); c = fgetc(file))
        in_comment = c == '#' || (in_comment && c != '\n' && c != '\r');
    for (; isdigit(c) && value <= LARGEST_SIDE; c = fgetc(file)) value = 10 * value + (c - '0');
    return isspace(c) && value <= LARGEST_SIDE ? value : -1;
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage", "edges IN.pgm OUT.pgm");
    FILE *file = fopen(argv[1], "rb");
    if (!file) fail(argv[1], strerror(errno));
    if (fgetc(file) != 'P' || fgetc(file) != '5') fail(argv[1], "not a binary PGM image");
    long width = number(file), height = number(file), white = number(file);
    if (width < 0 || height < 0) fail(argv[1], "its sizes are missing or too large");
    if (white != 255) fail(argv[1], "its white must be 255");

    size_t size = (size_t)width * (size_t)height;
    uint8_t *image = malloc(size + 1), *edges = malloc(size + 1);
    if (!image || !edges) fail(argv[1], "it does not fit in memory");
    if (fread(image, 1, size + 1, file) != size) fail(argv[1], "its pixels do not match its sizes");
    fclose(file);

    int status = sobel(height, width, image, edges, 0);
    if (status) fail(argv[1], sobel_error(status));

    /* The result takes its name only once it is whole. */
    char partial[FILENAME_MAX];
    if (snprintf(partial, sizeof partial, "%s.partial", argv[2]) >= FILENAME_MAX) fail(argv[2], "too long a name");
    if (!(file = fopen(partial, "wb"))) fail(argv[2], strerror(errno));
    int is_written = fprintf(file, "P5 %ld %ld 255\n", width, height) > 0 && fwrite(edges, 1, size, file) == size;
    if (fclose(file) || !is_written || rename(partial, argv[2])) {
        int cause = errno;
        remove(partial);
        fail(argv[2], strerror(cause));
    }
    printf("wrote %s, %ld by %ld\n", argv[2], width, height);
    free(image);
    free(edges);
    return 0;
}

/* Calls built programs as standard input asks, on arrays that lie against guard pages. At exit it reports leaks.
 * programs.inc has their headers, and a table of functions that spread lists over their parameters.
 * It is linked with --wrap for calloc, free, pthread_create and pthread_join. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct program {
    int (*run)(const int64_t *dims, void **arrays, int threads);
    int (*shapes)(const int64_t *dims, int64_t (*shapes)[64]);
    const char *(*error)(int status);
    int outputs;
};

#include "programs.inc"

static int64_t blocks, helpers, until_a_failure;

static size_t page(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* The page before the lower guard holds the length of the mapping. */
static char *guarded(size_t size, int at_end) {
    size_t room = (size + page() - 1) / page() * page(), length = room + 3 * page();
    char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    memcpy(start, &length, sizeof length);
    if (mprotect(start + page(), page(), PROT_NONE) || mprotect(start + length - page(), page(), PROT_NONE)) abort();
    return start + 2 * page() + (at_end ? room - size : 0);
}

static void unmap(void *block) {
    char *start = (char *)((uintptr_t)block / page() * page()) - 2 * page();
    munmap(start, *(size_t *)start);
}

static int fails(void) { return __atomic_sub_fetch(&until_a_failure, 1, __ATOMIC_SEQ_CST) == 0; }

void *__wrap_calloc(size_t count, size_t size) {
    void *block = fails() ? NULL : guarded((count * size + 15) / 16 * 16, 1);
    if (block) __atomic_add_fetch(&blocks, 1, __ATOMIC_SEQ_CST);
    return block;
}

void __wrap_free(void *block) {
    if (!block) return;
    __atomic_sub_fetch(&blocks, 1, __ATOMIC_SEQ_CST);
    unmap(block);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_join(pthread_t, void **);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    int error = fails() ? EAGAIN : __real_pthread_create(thread, attributes, start, argument);
    helpers += !error;
    return error;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    helpers--;
    return __real_pthread_join(thread, result);
}

/* It runs after the libraries' own. */
__attribute__((destructor(101))) static void report_leaks(void) {
    if (!blocks && !helpers) return;
    fprintf(stderr, "leaked: %d blocks and %d threads\n", (int)blocks, (int)helpers);
    _exit(3);
}

static int64_t next(void) {
    int64_t word;
    if (fread(&word, sizeof word, 1, stdin) != 1) exit(0);
    return word;
}

static void answer(int64_t word) { fwrite(&word, sizeof word, 1, stdout); }

int main(void) {
    for (;;) {
        static int64_t dims[64], sizes[64], shapes[64][64];
        static void *arrays[64];
        const struct program *program = &programs[next()];
        int threads = (int)next();
        until_a_failure = next();
        for (int64_t k = 0, count = next(); k < count; k++) dims[k] = next();
        int64_t count = next();
        for (int k = 0; k < count; k++) {
            sizes[k] = next();
            arrays[k] = guarded((size_t)sizes[k], (int)next());
            if (fread(arrays[k], 1, (size_t)sizes[k], stdin) != (size_t)sizes[k]) abort();
        }
        int status = program->run(dims, arrays, threads);
        answer(status);
        answer(until_a_failure > 0);
        answer(program->shapes(dims, shapes));
        fwrite(shapes, sizeof shapes[0], (size_t)program->outputs, stdout);
        printf("%s\n", program->error(status));
        for (int k = 0; k < count; k++) {
            fwrite(arrays[k], 1, (size_t)sizes[k], stdout);
            unmap(arrays[k]);
        }
        fflush(stdout);
    }
}

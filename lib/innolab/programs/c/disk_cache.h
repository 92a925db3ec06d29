/* The page cache in front of the emulated device. It keeps no bytes, only which blocks are cached and which dirty. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

struct cached_file;

struct cached_file *cache_file(ino_t inode);
/* Each returns when the kernel would. */
void cache_read(struct cached_file *file, int64_t at, int64_t bytes);
void cache_write(struct cached_file *file, int64_t at, int64_t bytes);
void cache_write_back(struct cached_file *file);
/* The file is gone, so its dirty blocks will never be written. */
void cache_forget(ino_t inode);

#pragma GCC visibility pop

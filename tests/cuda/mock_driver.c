/* A libcuda.so.1 whose functions are all found through a hook, which mock_driver.py sets. */

void *(*find_function)(const char *name);

int cuInit(unsigned flags) { return 0; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = find_function(name);
    if (status)
        *status = 0;
    return 0;
}

/* NVRTC looks this one up directly. */
int cuGetExportTable(const void **table, const void *identifier) { return 801; /* not supported */ }

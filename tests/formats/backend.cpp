// Asks a device that accepts everything, as several backends do, about a product with the type whose id is the argument.

#include "ggml-backend-impl.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int, char ** argv) {
    ggml_context * ctx     = ggml_init({ 1 << 20, nullptr, true });
    ggml_tensor *  weights = ggml_new_tensor_2d(ctx, ggml_type(atoi(argv[1])), 1280, 1);
    ggml_tensor *  product = ggml_mul_mat(ctx, weights, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1280, 1));

    ggml_backend_reg    reg    = {};
    ggml_backend_device device = {};
    device.reg                 = &reg;
    device.iface.get_type      = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device.iface.supports_op   = [](ggml_backend_dev_t, const ggml_tensor *) { return true; };
    printf("holds=%d untaught=%d", ggml_backend_dev_supports_op(&device, weights), ggml_backend_dev_supports_op(&device, product));

    reg.iface.get_proc_address = [](ggml_backend_reg_t, const char * name) -> void * {
#include "opt-in.j2"
        return nullptr;
    };
    printf(" taught=%d", ggml_backend_dev_supports_op(&device, product));
}

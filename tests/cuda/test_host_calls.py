import numpy as np

import jtvm as jt


def test_a_host_call_leaves_its_result_and_gradient_on_the_gpu(gpu):
    x = jt.array([[1.0, 2.0], [3.0, 4.0]], device="cuda")
    determinant = jt.linalg.det(x + x)
    gradient = jt.grad(determinant, x)
    np.testing.assert_allclose(gradient.numpy(), [[16, -12], [-8, 4]], 1e-6)
    np.testing.assert_allclose(determinant.numpy(), [-8], 1e-6)
    assert determinant.device is gradient.device is x.device
    assert determinant._node.buffer.gpu is x.device.gpu

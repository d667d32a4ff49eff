"""The MNIST recipes in TensorFlow, from 2.0. `main.py` describes a trainer.

It calls the kernels that Keras's layers and optimisers stand on, since Keras 2 and 3 differ in defaults and in API.
"""

from typing import Any, List, Optional

import tensorflow as tf

TYPES = {"fp32": tf.float32, "bf16": tf.bfloat16, "fp16": tf.float16}


class Trainer:
    version = tf.__version__

    def __init__(self, job: Any) -> None:
        self.job, self.device = job, "/device:GPU:0" if job.gpu else "/device:CPU:0"
        tf.config.set_soft_device_placement(False)  # which would move work to the CPU without a word
        self.placed = not job.gpu or bool(tf.config.experimental.list_logical_devices("GPU"))
        if not self.placed:
            return
        tf.random.set_seed(0)
        with tf.device(self.device):
            self.images, self.test_images = (tf.identity(job.images(part)[..., None]) for part in ("train", "test"))
            self.labels = tf.identity(job.array("train_labels"))
            self.weights = {name: tf.Variable(job.array(name)) for name, _ in job.weights()}
            self.slots = {name: [tf.Variable(tf.zeros_like(w)) for _ in range(2)] for name, w in self.weights.items()}
            self.step = tf.Variable(0.0)
        self.placed = all(weight.device.endswith(self.device) for weight in self.weights.values())
        self.parameters = sum(weight.shape.num_elements() for weight in self.weights.values())
        signature = [tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.float32)]
        self.steps = tf.function(self.loop, input_signature=signature, autograph=False)
        self.guess = tf.function(lambda x: tf.argmax(self.logits(x, False), 1), autograph=False)

    def reset(self) -> None:
        self.step.assign(0.0)
        for name, weight in self.weights.items():
            weight.assign(self.job.array(name))
            for slot in self.slots[name]:
                slot.assign(tf.zeros_like(slot))

    def logits(self, x: Any, training: bool) -> Any:
        dtype = TYPES[self.job.precision]
        x = tf.cast(x, dtype)
        for index, layer in enumerate(self.job.layers):
            if layer["units"]:
                weight, bias = (tf.cast(self.weights[letter + str(index)], dtype) for letter in "wb")
            if layer["kind"] == "conv":
                # In a traced function, an operation that names no device goes wherever there is a kernel for it.
                with tf.device(self.device):
                    x = tf.nn.bias_add(tf.nn.conv2d(x, weight, 1, "SAME" if layer["pad"] else "VALID"), bias)
            elif layer["kind"] == "dense":
                x = tf.reshape(x, [-1, weight.shape[0]])
                with tf.device(self.device):
                    x = tf.nn.bias_add(tf.matmul(x, weight), bias)
            elif layer["kind"] == "pool":
                x = tf.nn.max_pool2d(x, 2, 2, "VALID")
            elif training:
                x = tf.nn.dropout(x, rate=layer["rate"])
            if layer["relu"]:
                x = tf.nn.relu(x)
        return tf.cast(x, tf.float32)

    def update(self, name: str, gradient: Any, rate: Any, step: Any) -> Any:
        given = self.job.optimiser
        first, second = (slot.handle for slot in self.slots[name])
        shared = {"var": self.weights[name].handle, "grad": gradient, "lr": rate}
        if given["name"] == "momentum":
            return tf.raw_ops.ResourceApplyMomentum(accum=first, momentum=given["decay"], **shared)
        shared["epsilon"] = given["epsilon"]
        if given["name"] == "adadelta":
            return tf.raw_ops.ResourceApplyAdadelta(accum=first, accum_update=second, rho=given["decay"], **shared)
        one, two = given["decay"], given["square_decay"]
        powers = {"beta1_power": tf.pow(one, step), "beta2_power": tf.pow(two, step)}
        return tf.raw_ops.ResourceApplyAdam(m=first, v=second, beta1=one, beta2=two, **powers, **shared)

    def loop(self, order: Any, rate: Any) -> Any:
        """Return the summed loss of all the steps. They are one graph, so that Python is not asked between them."""
        batch, scale = self.job.batch_size, self.job.loss_scale

        def one(start: Any, total: Any) -> Any:
            picked = order[start : start + batch]
            with tf.GradientTape() as tape:
                logits = self.logits(tf.gather(self.images, picked), True)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(self.labels, picked), logits)
                loss = tf.reduce_mean(losses) * scale
            gradients, step = tape.gradient(loss, self.weights), self.step.assign_add(1.0)
            # An update that starts while a gradient still reads its weight makes TensorFlow copy the weight.
            with tf.control_dependencies(list(gradients.values())):
                for name, penalty in self.job.weights():
                    gradient = gradients[name] if scale == 1 else gradients[name] / scale
                    self.update(name, gradient + penalty * self.weights[name] if penalty else gradient, rate, step)
            return start + batch, total + tf.reduce_sum(losses)

        return tf.while_loop(lambda start, _: start < tf.size(order), one, (0, 0.0), parallel_iterations=1)[1]

    def train(self, order: List[int], rate: float) -> float:
        with tf.device(self.device):
            return float(self.steps(tf.constant(order, tf.int64), tf.constant(rate, tf.float32)))

    def test(self) -> int:
        with tf.device(self.device):
            guesses = tf.concat([self.guess(self.test_images[part]) for part in self.job.test_batches()], 0)
        return int((guesses.numpy() == self.job.array("test_labels")).sum())

    def peak(self) -> Optional[int]:
        ask = getattr(tf.config.experimental, "get_memory_info", None)  # from 2.5
        return ask("GPU:0")["peak"] if self.job.gpu and ask else None

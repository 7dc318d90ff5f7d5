"""vLLM's worker, with dspark in place of its own speculator."""

from vllm.platforms import current_platform

from dspark.vllm.checks import check_setup
from dspark.vllm.local import LocalSpeculator
from dspark.vllm.remote import RemoteSpeculator

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as PlatformWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as PlatformWorker


class Worker(PlatformWorker):
    def init_device(self) -> None:
        options = dict(self.vllm_config.additional_config.get("dspark", {}))
        is_remote = "connect" in options or "address_file" in options
        check_setup(self.vllm_config, is_remote)
        super().init_device()
        # The runner has made its own speculator by now, but has loaded no weights for it.
        speculator = RemoteSpeculator if is_remote else LocalSpeculator
        self.model_runner.speculator = speculator(self.vllm_config, self.device, options)

    def reload_drafter(self, path: str) -> None:
        """For `collective_rpc`: replace the drafter's weights in place."""
        self.model_runner.speculator.reload(path)

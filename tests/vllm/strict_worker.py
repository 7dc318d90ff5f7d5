"""The plug-in's worker on a GPU, with its speculator on a side stream and forbidden to wait for the device."""

import torch

import dspark.vllm


class Worker(dspark.vllm.Worker):
    def init_device(self):
        super().init_device()
        speculator, side = self.model_runner.speculator, torch.cuda.Stream()
        propose = speculator.propose

        def propose_strictly(*args, **kwargs):
            side.wait_stream(torch.cuda.current_stream())
            torch.cuda.set_sync_debug_mode("error")
            with torch.cuda.stream(side):
                drafts = propose(*args, **kwargs)
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(side)
            return drafts

        speculator.propose = propose_strictly

import jtvm as jt


class Numbers(jt.dataset.Dataset):
    def __getitem__(self, index):
        return jt.array([index])


def test_workers_load_after_the_gpu_was_used(on_gpu):
    pending = jt.array([1.0, 2.0]) + 1
    batches = list(Numbers().set_attrs(total_len=2, batch_size=1, num_workers=2))
    assert [batch.item() for batch in batches] == [0, 1]
    assert batches[0].device == pending.device

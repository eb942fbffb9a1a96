"""The intermediate representation: tensors and primitives, and the recording of calls on them."""

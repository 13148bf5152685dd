//! Reads an input as edits to a valid file, so that every input starts from one.

/// Each edit is two bytes of position, one of kind and one of value.
pub fn apply(file: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let mut last = 0;
    for &[low, high, kind, value] in edits.as_chunks().0 {
        let position = usize::from(u16::from_le_bytes([low, high]));
        // Metadata lies at the end of a file, and its fields lie near each other.
        let at = match kind >> 6 {
            0 => position % file.len(),
            1 => file.len() - 1 - position % file.len(),
            2 => file.len() - 1 - position % file.len().min(512),
            _ => (last + usize::from(low % 16)) % file.len(),
        };
        let rest = &mut file[at..];
        match kind % 8 {
            0..3 => rest[0] = value,
            3 => rest[0] ^= 1 << (value % 8),
            4 => rest[0] = rest[0].wrapping_add(value % 8).wrapping_sub(4),
            5 => rest.iter_mut().take(usize::from(value % 16)).for_each(|byte| *byte = 0),
            6 => rest.iter_mut().take(usize::from(value % 16)).for_each(|byte| *byte = 0xFF),
            // A longer varint, in room that is taken from the bytes 64 further on.
            _ => {
                let (near, extra) = (rest.len().min(64), usize::from(value % 9));
                if extra < near {
                    rest[..near].rotate_right(extra);
                    rest[..extra].fill(value | 0x80);
                }
            }
        }
        last = at;
    }
    file
}

/// The sample that the first byte chooses, and the edits after it.
pub fn choose<'a, T>(samples: &'a [T], input: &'a [u8]) -> (&'a T, &'a [u8]) {
    let (first, edits) = input.split_first().unwrap_or((&0, &[]));
    (&samples[usize::from(*first) % samples.len()], edits)
}

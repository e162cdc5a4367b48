//! One message each way. A request is a verb, the key's length, the key, and for `PUT` the value.
//! A reply is a status, and for a `GET` that found the key, the value.

pub const GET: u8 = b'G';
pub const PUT: u8 = b'P';
pub const DELETE: u8 = b'D';

/// Whether the key was there before the request.
pub const FOUND: u8 = b'+';
pub const ABSENT: u8 = b'-';
pub const MALFORMED: u8 = b'?';

pub struct Request<'a> {
    pub verb: u8,
    /// At most 255 bytes.
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (&[verb, length], rest) = message.split_first_chunk()?;
        let (key, value) = rest.split_at_checked(length.into())?;
        Some(Self { verb, key, value })
    }

    pub fn encode(&self, into: &mut Vec<u8>) {
        let length = u8::try_from(self.key.len()).expect("the key is too long");
        into.clear();
        for part in [&[self.verb, length], self.key, self.value] {
            into.extend_from_slice(part);
        }
    }
}

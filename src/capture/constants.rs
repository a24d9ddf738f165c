//! Writes the settings into the programs' instructions.
//!
//! The verifier knows the settings, and removes the branches that they rule out. But it leaves
//! their loads, of which a switch would make twenty.

use super::simplify::{jump, simplify};
use libbpf_rs::{AsRawLibbpf, Error, OpenObject, libbpf_sys as sys};
use sys::bpf_insn as Instruction;

pub const SETTINGS: &str = ".rodata.settings";

const LOAD_WIDE: u8 = (sys::BPF_LD | sys::BPF_IMM | sys::BPF_DW) as u8;
const LOAD: u8 = (sys::BPF_LDX | sys::BPF_MEM) as u8;
const SIZE_BITS: u8 = sys::BPF_DW as u8;
const MOVE: u8 = (sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_K) as u8;
/// Those that run at every switch or waking.
const HOOKS: [&str; 4] = ["on_switch", "on_waking", "on_sched_exit", "on_finish_switch"];

/// Links the object's programs and creates its maps, so nothing of it can be configured afterwards.
pub fn fold(object: &mut OpenObject) -> libbpf_rs::Result<()> {
    let no_settings = || Error::from_raw_os_error(libc::ENOENT);
    let check =
        |status: i32| if status < 0 { Err(Error::from_raw_os_error(-status)) } else { Ok(()) };
    let map = object.maps().find(|map| map.name() == SETTINGS).ok_or_else(no_settings)?;
    let (bytes, map) = (map.initial_value().unwrap_or_default().to_vec(), map.as_libbpf_object());
    // SAFETY: the object is open, and the map is one of its own.
    let descriptor = unsafe {
        check(sys::bpf_object__prepare(object.as_libbpf_object().as_ptr()))?;
        sys::bpf_map__fd(map.as_ptr())
    };
    for program in object.progs_mut().filter(|program| program.autoload()) {
        let mut code = program.insns().to_vec();
        fold_in(&mut code, descriptor, &bytes);
        if HOOKS.iter().any(|&hook| program.name() == hook) && simplify(&mut code) {
            tracing::debug!("simplified {}", program.name().display());
        }
        let program = program.as_libbpf_object().as_ptr();
        // SAFETY: libbpf copies that many instructions.
        check(unsafe { sys::bpf_program__set_insns(program, code.as_mut_ptr(), code.len() as _) })?;
    }
    Ok(())
}

/// Nothing moves, so jumps and line numbers stay right. The verifier removes a jump over nothing.
fn fold_in(code: &mut [Instruction], map: i32, bytes: &[u8]) {
    for index in 0..code.len() {
        if let Some(three) = code[index..].first_chunk_mut()
            && let Some(value) = value_loaded_by(three, map, bytes)
        {
            *three = constant(three[0].dst_reg(), value);
        }
    }
}

/// What `SETTING` in src/bpf/maps.h makes: an address in the map, and a load that overwrites it.
fn value_loaded_by([low, high, load]: &[Instruction; 3], map: i32, bytes: &[u8]) -> Option<u64> {
    let is_address = low.code == LOAD_WIDE
        && u32::from(low.src_reg()) == sys::BPF_PSEUDO_MAP_VALUE
        && low.imm == map;
    let is_load =
        load.code & !SIZE_BITS == LOAD && [load.src_reg(), load.dst_reg()] == [low.dst_reg(); 2];
    if !is_address || !is_load {
        return None;
    }
    let bytes = bytes.get(usize::try_from(i64::from(high.imm) + i64::from(load.off)).ok()?..)?;
    Some(match u32::from(load.code & SIZE_BITS) {
        sys::BPF_B => (*bytes.first()?).into(),
        sys::BPF_H => u16::from_ne_bytes(*bytes.first_chunk()?).into(),
        sys::BPF_W => u32::from_ne_bytes(*bytes.first_chunk()?).into(),
        _ => u64::from_ne_bytes(*bytes.first_chunk()?),
    })
}

fn constant(register: u8, value: u64) -> [Instruction; 3] {
    let plain = |code, imm| Instruction { code, imm, ..Default::default() };
    let mut three = match i32::try_from(value.cast_signed()) {
        Ok(short) => [plain(MOVE, short), jump(0), jump(0)],
        Err(_) => [plain(LOAD_WIDE, value as i32), plain(0, (value >> 32) as i32), jump(0)],
    };
    three[0].set_dst_reg(register);
    three
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const MAP: i32 = 7;
    const SIZES: [(u32, usize); 4] =
        [(sys::BPF_B, 1), (sys::BPF_H, 2), (sys::BPF_W, 4), (sys::BPF_DW, 8)];

    /// r3 = &map + start; target = *(size *)(r3 + offset)
    fn load(map: i32, start: i32, size: u32, offset: i16, target: u8) -> [Instruction; 3] {
        let mut three = [Instruction::default(); 3];
        (three[0].code, three[0].imm, three[1].imm) = (LOAD_WIDE, map, start);
        three[0].set_dst_reg(3);
        three[0].set_src_reg(sys::BPF_PSEUDO_MAP_VALUE as u8);
        (three[2].code, three[2].off) = (LOAD | size as u8, offset);
        three[2].set_dst_reg(target);
        three[2].set_src_reg(3);
        three
    }

    /// What r3 has afterwards, by the instruction set's rules, unless the code reads memory.
    fn run(code: &[Instruction]) -> Option<u64> {
        let (mut registers, mut code) = ([None; 11], code.iter());
        while let Some(it) = code.next() {
            registers[usize::from(it.dst_reg())] = match (it.code, it.src_reg(), it.off) {
                (0xb7, 0, 0) => Some(i64::from(it.imm) as u64),
                (0x18, 0, 0) => Some(u64::from(it.imm as u32) | (code.next()?.imm as u64) << 32),
                (0x05, 0, 0) => continue,
                _ => return None,
            };
        }
        registers[3]
    }

    proptest! {
        #[test]
        fn a_load_becomes_its_value_unless_it_reaches_outside(
            bytes in prop::collection::vec(prop_oneof![Just(0), Just(255), any::<u8>()], 0..24),
            (size, width) in prop::sample::select(&SIZES[..]),
            start in 0..8i32,
            offset in -4..16i16,
        ) {
            let mut code = load(MAP, start, size, offset, 3);
            fold_in(&mut code, MAP, &bytes);
            let at = usize::try_from(start + i32::from(offset)).ok();
            let value = |part: &[u8]| part.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
            prop_assert_eq!(run(&code), at.and_then(|at| bytes.get(at..at + width)).map(value));
        }
    }

    #[test]
    fn another_map_and_an_address_that_stays_in_use_are_left_alone() {
        for mut code in [load(MAP + 1, 0, sys::BPF_B, 0, 3), load(MAP, 0, sys::BPF_B, 0, 4)] {
            let before = format!("{code:?}");
            fold_in(&mut code, MAP, &[1]);
            assert_eq!(format!("{code:?}"), before);
        }
    }
}

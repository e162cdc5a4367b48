//! The checked-in declarations against the ones that rdma-sys makes from this host's headers.

#![cfg(feature = "rdma-sys")]

use std::mem::offset_of;

use super::types;

macro_rules! assert_same_layout {
    ($($type:ident { $($($field:ident).+),* })*) => {$(
        assert_eq!(
            (size_of::<types::$type>(), align_of::<types::$type>()),
            (size_of::<rdma_sys::$type>(), align_of::<rdma_sys::$type>()),
            stringify!($type),
        );
        $(assert_eq!(
            offset_of!(types::$type, $($field).+),
            offset_of!(rdma_sys::$type, $($field).+),
            stringify!($type.$($field).+),
        );)*
    )*};
}

#[test]
fn both_bodies_have_the_same_layout() {
    assert_same_layout! {
        ibv_ah { context, pd, handle }
        ibv_ah_attr { grh, dlid, sl, is_global, port_num }
        ibv_async_event { element, event_type }
        ibv_comp_channel { context, fd }
        ibv_context {
            device, cmd_fd, async_fd, num_comp_vectors, abi_compat, ops.poll_cq, ops.req_notify_cq,
            ops.post_send, ops.post_recv, ops.post_srq_recv
        }
        ibv_cq { context, channel, cqe, comp_events_completed }
        ibv_device { transport_type, name, dev_path }
        ibv_device_attr {
            vendor_id, max_qp_wr, max_sge, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom,
            atomic_cap, max_srq, max_srq_wr, max_srq_sge, phys_port_cnt
        }
        ibv_grh { sgid, dgid }
        ibv_mr { addr, length, lkey, rkey }
        ibv_pd { context, handle }
        ibv_port_attr { active_mtu, max_msg_sz, link_layer }
        ibv_qp { context, pd, qp_num, state, events_completed }
        ibv_qp_attr { qp_state, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer }
        ibv_qp_init_attr {
            send_cq, recv_cq, srq, qp_type, sq_sig_all, cap.max_send_wr, cap.max_recv_wr,
            cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data
        }
        ibv_recv_wr { wr_id, next, sg_list, num_sge }
        ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, imm_data_invalidated_rkey_union,
            wr.rdma.remote_addr, wr.rdma.rkey, wr.atomic.remote_addr, wr.atomic.compare_add,
            wr.atomic.swap, wr.atomic.rkey, wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey
        }
        ibv_sge { addr, length, lkey }
        ibv_srq { context, events_completed }
        ibv_srq_init_attr { attr.max_wr, attr.max_sge }
        ibv_wc { wr_id, status, opcode, byte_len, src_qp, wc_flags, dlid_path_bits }
        rdma_cm_event {
            id, event, status, param.conn, param.ud.private_data, param.ud.private_data_len,
            param.ud.ah_attr, param.ud.qp_num, param.ud.qkey
        }
        rdma_cm_id {
            verbs, channel, qp, ps, port_num, route.addr.src_addr_union, route.addr.dst_addr_union
        }
        rdma_conn_param {
            private_data, private_data_len, responder_resources, initiator_depth, flow_control,
            retry_count, rnr_retry_count, srq, qp_num
        }
        rdma_event_channel { fd }
    }
}

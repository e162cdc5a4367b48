/* The kv example's server as a librdmacm user would write it: a thread for each connection, which
 * waits with rdma_get_recv_comp and rdma_get_send_comp.
 *
 *   cc -O2 -pthread -o c_kv c_kv.c -lrdmacm -libverbs
 *   c_kv ADDR PORT
 *
 * It speaks just enough of docs/wire-format.md for `kv --connect` to drive it, so both servers
 * meet the same client: each request and each reply is one message in one frame of up to 256 bytes.
 * Like ours it sends inline, and asks for a completion only now and then.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define CHECK(ok) do { if (!(ok)) { perror(#ok); exit(1); } } while (0)

enum { RECEIVES = 32, ORDER = 8, FRAME = 1 << ORDER, HEADER = 8, BODY = HEADER + 4, FINISH = 0x04 };
enum { SIGNAL_EVERY = 62, BUCKETS = 1 << 14 };

struct entry {
	struct entry *next;
	size_t key_length, value_length;
	unsigned char bytes[];
};

static struct entry *table[BUCKETS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static struct entry **find(const unsigned char *key, size_t length)
{
	unsigned hash = 0;
	for (size_t i = 0; i < length; i++) hash = hash * 131 + key[i];
	struct entry **place = &table[hash % BUCKETS];
	while (*place && ((*place)->key_length != length || memcmp((*place)->bytes, key, length)))
		place = &(*place)->next;
	return place;
}

/* See examples/kv/protocol.rs. Returns the reply's length. */
static size_t answer(const unsigned char *request, size_t length, unsigned char *reply)
{
	if (length < 2 || length < 2u + request[1]) return reply[0] = '?', 1;
	size_t verb = request[0], key_length = request[1], shown = 0;
	pthread_mutex_lock(&table_lock);
	struct entry **place = find(request + 2, key_length), *old = *place, *new;
	reply[0] = old ? '+' : '-';
	if (old && verb == 'G') memcpy(reply + 1, old->bytes + key_length, shown = old->value_length);
	if (old && verb != 'G') *place = old->next, free(old);
	if (verb == 'P') {
		CHECK((new = malloc(sizeof *new + length)));
		*new = (struct entry){ *place, key_length, length - 2 - key_length };
		memcpy(new->bytes, request + 2, length - 2);
		*place = new;
	}
	pthread_mutex_unlock(&table_lock);
	return 1 + shown;
}

static void put32(unsigned char *at, uint32_t number) { memcpy(at, &(uint32_t){ htonl(number) }, 4); }

static void *serve(void *request)
{
	struct rdma_cm_id *id = request;
	unsigned char *memory = calloc(RECEIVES + 1, FRAME), *reply = memory + RECEIVES * FRAME;
	struct ibv_mr *region = rdma_reg_msgs(id, memory, (RECEIVES + 1) * FRAME);
	CHECK(region);
	for (unsigned char *frame = memory; frame < reply; frame += FRAME)
		CHECK(!rdma_post_recv(id, frame, frame, FRAME, region));
	unsigned char hello[] = { 'R', 'M', 'S', 'G', 1, 0, RECEIVES, ORDER, 0, 0, 0, FRAME - BODY };
	struct rdma_conn_param terms = { hello, sizeof hello, 2, 2, .retry_count = 7, .rnr_retry_count = 7 };
	CHECK(!rdma_accept(id, &terms));

	struct ibv_wc wc;
	uint32_t seen = 0, told = 0, sent = 0;
	while (rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
		unsigned char *frame = (unsigned char *)wc.wr_id;
		if (frame[0] & FINISH) break;
		size_t length = wc.byte_len < BODY ? 0 : answer(frame + BODY, wc.byte_len - BODY, reply + BODY);
		CHECK(!rdma_post_recv(id, frame, frame, FRAME, region));
		seen++;
		if (!length) continue;
		/* The client grants a receive with each request, so a reply always has one. */
		memcpy(reply, (unsigned char[]){ 0, ORDER, seen - told, ORDER }, 4);
		put32(reply + 4, told = seen);
		put32(reply + HEADER, length);
		int signalled = ++sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
		CHECK(!rdma_post_send(id, NULL, reply, BODY + length, region, IBV_SEND_INLINE | signalled));
		if (signalled) CHECK(rdma_get_send_comp(id, &wc) == 1);
	}
	/* The connection stays until the process ends, so that the client's close is answered. */
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 3) return fputs("usage: c_kv ADDR PORT\n", stderr), 2;
	struct rlimit descriptors;
	CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
	descriptors.rlim_cur = descriptors.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &descriptors));

	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP, .ai_flags = RAI_PASSIVE }, *found;
	struct ibv_qp_init_attr queues = { .cap = { 2 * SIGNAL_EVERY, RECEIVES, 1, 1, FRAME } };
	struct rdma_cm_id *listener, *id;
	CHECK(!rdma_getaddrinfo(argv[1], argv[2], &hints, &found));
	CHECK(!rdma_create_ep(&listener, found, NULL, &queues) && !rdma_listen(listener, 1024));
	for (pthread_t thread;;) {
		CHECK(!rdma_get_request(listener, &id));
		CHECK(!pthread_create(&thread, NULL, serve, id) && !pthread_detach(thread));
	}
}

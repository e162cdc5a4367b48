/* The kv example's server as a librdmacm user would write it: a thread for each connection, which
 * waits with rdma_get_recv_comp and rdma_get_send_comp. Or, as the device's floor, the least that
 * any server must do: one thread that polls one completion queue, and never arms it.
 *
 *   cc -O2 -pthread -o c_kv c_kv.c -lrdmacm -libverbs
 *   c_kv threads|floor ADDR PORT
 *
 * It speaks just enough of docs/wire-format.md for `kv --connect` to drive it, so all servers
 * meet the same client: each request and each reply is one message in one frame of up to 256 bytes.
 * Like ours it sends inline, and asks for a completion only now and then.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(ok) do { if (!(ok)) { perror(#ok); exit(1); } } while (0)

enum { RECEIVES = 32, ORDER = 8, FRAME = 1 << ORDER, HEADER = 8, BODY = HEADER + 4 };
enum { SIGNAL_EVERY = 62, BATCH = 256, BUCKETS = 1 << 14 };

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

struct client {
	struct rdma_cm_id *id;
	struct ibv_mr *region;
	uint32_t seen, told, sent;
	unsigned char reply[FRAME];
	struct receive { unsigned char frame[FRAME]; struct client *client; } receives[RECEIVES];
};

/* A client stays until the process ends, so that its close is answered. */
static struct client *welcome(struct rdma_cm_id *id)
{
	struct client *client = calloc(1, sizeof *client);
	CHECK(client && (client->region = rdma_reg_msgs(client->id = id, client, sizeof *client)));
	for (struct receive *receive = client->receives; receive < client->receives + RECEIVES; receive++) {
		receive->client = client;
		CHECK(!rdma_post_recv(id, receive, receive->frame, FRAME, client->region));
	}
	unsigned char hello[] = { 'R', 'M', 'S', 'G', 1, 0, RECEIVES, ORDER, 0, 0, 0, FRAME - BODY };
	struct rdma_conn_param terms = { hello, sizeof hello, 2, 2, .retry_count = 7, .rnr_retry_count = 7 };
	CHECK(!rdma_accept(id, &terms));
	return client;
}

/* Answers a received frame, and says whether that will make a completion. */
static bool reply_to(const struct ibv_wc *wc)
{
	struct receive *receive = (struct receive *)wc->wr_id;
	struct client *client = receive->client;
	unsigned char *frame = receive->frame, *reply = client->reply;
	size_t length = wc->byte_len < BODY ? 0 : answer(frame + BODY, wc->byte_len - BODY, reply + BODY);
	CHECK(!rdma_post_recv(client->id, receive, frame, FRAME, client->region));
	client->seen++;
	if (!length) return false;
	/* The client grants a receive with each request, so a reply always has one. */
	memcpy(reply, (unsigned char[]){ 0, ORDER, client->seen - client->told, ORDER }, 4);
	put32(reply + 4, client->told = client->seen);
	put32(reply + HEADER, length);
	int signalled = ++client->sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
	CHECK(!rdma_post_send(client->id, NULL, reply, BODY + length, client->region, IBV_SEND_INLINE | signalled));
	return signalled;
}

static void *serve_one(void *id)
{
	welcome(id);
	for (struct ibv_wc wc; rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS;)
		if (reply_to(&wc)) CHECK(rdma_get_send_comp(id, &wc) == 1);
	return NULL;
}

static void *serve_all(void *queue)
{
	for (struct ibv_wc wc[BATCH];;) {
		int count = ibv_poll_cq(queue, BATCH, wc);
		for (int i = 0; i < count; i++)
			if (wc[i].status == IBV_WC_SUCCESS && wc[i].opcode == IBV_WC_RECV) reply_to(&wc[i]);
		/* With 256 clients on rxe this beats spinning, since the kernel's workers need the core. */
		if (count < BATCH / 2) usleep(1000);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4) return fputs("usage: c_kv threads|floor ADDR PORT\n", stderr), 2;
	struct rlimit descriptors;
	CHECK(!getrlimit(RLIMIT_NOFILE, &descriptors));
	descriptors.rlim_cur = descriptors.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &descriptors));

	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP, .ai_flags = RAI_PASSIVE }, *found;
	struct rdma_cm_id *listener, *id;
	struct ibv_cq *shared = NULL;
	pthread_t thread;
	CHECK(!rdma_getaddrinfo(argv[2], argv[3], &hints, &found));
	CHECK(!rdma_create_ep(&listener, found, NULL, NULL) && !rdma_listen(listener, 1024));
	if (!strcmp(argv[1], "floor")) {
		CHECK((shared = ibv_create_cq(listener->verbs, 16000, NULL, NULL, 0)));
		CHECK(!pthread_create(&thread, NULL, serve_all, shared));
	}
	for (;;) {
		struct ibv_qp_init_attr queues = {
			.send_cq = shared, .recv_cq = shared, .qp_type = IBV_QPT_RC,
			.cap = { 2 * SIGNAL_EVERY, RECEIVES, 1, 1, FRAME },
		};
		CHECK(!rdma_get_request(listener, &id) && !rdma_create_qp(id, NULL, &queues));
		if (shared) welcome(id);
		else CHECK(!pthread_create(&thread, NULL, serve_one, id) && !pthread_detach(thread));
	}
}

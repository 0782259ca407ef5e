// SPDX-License-Identifier: GPL-2.0
//
// srp_daemon queries only ports that have the IsDeviceManagementSupported bit,
// and only kernel code can set it. Writing "DEVICE PORT" to /dev/srptd_dm sets
// it until that descriptor is closed, so it cannot outlive the program that
// answers. Writing again restores a bit that something else has cleared.
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

struct port {
	struct list_head link;
	struct ib_device *device; // NULL once it is removed; the last holder then frees this
	u32 number, holders;
	bool ours; // This module set the bit, so it is the one to clear it.
};

static LIST_HEAD(ports);
static DEFINE_MUTEX(lock); // for the list, its ports and each file's private_data

static int set_bit_of(struct port *port)
{
	struct ib_port_modify change = { .set_port_cap_mask = IB_PORT_DEVICE_MGMT_SUP };
	struct ib_port_attr now;
	int err = ib_query_port(port->device, port->number, &now);

	if (err || (now.port_cap_flags & IB_PORT_DEVICE_MGMT_SUP))
		return err;
	err = ib_modify_port(port->device, port->number, 0, &change);
	port->ours = !err;
	return err;
}

static void clear_bit_of(struct port *port)
{
	struct ib_port_modify change = { .clr_port_cap_mask = IB_PORT_DEVICE_MGMT_SUP };

	if (port->ours)
		ib_modify_port(port->device, port->number, 0, &change);
	port->ours = false;
}

static ssize_t hold(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	char text[IB_DEVICE_NAME_MAX + 16] = "", name[IB_DEVICE_NAME_MAX], extra;
	struct port *port;
	int err = -ENODEV;
	u32 number;

	if (size >= sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, from, size))
		return -EFAULT;
	if (sscanf(text, "%63s %u %c", name, &number, &extra) != 2)
		return -EINVAL;
	mutex_lock(&lock);
	list_for_each_entry(port, &ports, link) {
		if (port->number != number || strcmp(port->device->name, name))
			continue;
		// A descriptor holds one port.
		err = file->private_data && file->private_data != port ? -EBUSY : set_bit_of(port);
		if (!err && !file->private_data) {
			file->private_data = port;
			port->holders++;
		}
		break;
	}
	mutex_unlock(&lock);
	return err ? err : size;
}

static int open_file(struct inode *inode, struct file *file)
{
	file->private_data = NULL; // misc_open has put the device there.
	return nonseekable_open(inode, file);
}

static int release(struct inode *inode, struct file *file)
{
	struct port *port = file->private_data;

	mutex_lock(&lock);
	if (port && --port->holders == 0) {
		clear_bit_of(port);
		if (!port->device)
			kfree(port);
	}
	mutex_unlock(&lock);
	return 0;
}

static void remove_device(struct ib_device *device, void *unused)
{
	struct port *port, *next;

	mutex_lock(&lock);
	list_for_each_entry_safe(port, next, &ports, link) {
		if (port->device != device)
			continue;
		clear_bit_of(port);
		list_del(&port->link);
		port->device = NULL;
		if (!port->holders)
			kfree(port);
	}
	mutex_unlock(&lock);
}

static int add_device(struct ib_device *device)
{
	u32 number;

	rdma_for_each_port(device, number) {
		struct port *port = kzalloc(sizeof(*port), GFP_KERNEL);

		if (!port) {
			remove_device(device, NULL);
			return -ENOMEM;
		}
		port->device = device;
		port->number = number;
		mutex_lock(&lock);
		list_add(&port->link, &ports);
		mutex_unlock(&lock);
	}
	return 0;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .open = open_file, .write = hold, .release = release };
static struct miscdevice node = { .minor = MISC_DYNAMIC_MINOR, .name = "srptd_dm", .fops = &operations, .mode = 0600 };
static struct ib_client client = { .name = "srptd_dm", .add = add_device, .remove = remove_device };

static int __init start(void)
{
	int err = ib_register_client(&client);

	if (err)
		return err;
	err = misc_register(&node);
	if (err)
		ib_unregister_client(&client);
	return err;
}

static void __exit stop(void)
{
	misc_deregister(&node);
	ib_unregister_client(&client);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Lets srp_daemon find srptd");
MODULE_LICENSE("GPL");
